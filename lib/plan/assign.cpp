// Works out each rank's arguments, environment variables and device, and where its output goes, for
// one start or restart of the job.
#include <algorithm>
#include <cctype>

#include <fmt/format.h>

#include <accel/contract.hpp>

#include "contract/nccl.hpp"
#include "plan/plan.hpp"

namespace accel::plan {
namespace {

/// Returns the variables that tell a rank its place in the job, such as RANK and WORLD_SIZE.
Environment identity_of(const JobSpec& job, const Membership& membership, const RankPlan& rank,
                        bool is_virtual) {
  const std::string& run_id = job.options.machines.run_id;
  Environment variables = contract::to_variables({
      .rank = rank.rank,
      .world_size = membership.world_size,
      .local_rank = is_virtual ? 0 : rank.local_rank,
      .local_world_size = membership.local_world_size,
      .machine_rank = membership.machine_rank,
      .machines = membership.machines,
      .master_addr = membership.master_addr,
      .master_port = membership.master_port,
      .role = job.options.ranks.role,
      .run_id = run_id.empty() ? "none" : run_id,
      .attempt = membership.restarts,
      .max_restarts = job.options.supervision.max_restarts,
  });
  if (is_virtual) variables[contract::kLocalRank] = std::to_string(rank.local_rank);
  if (membership.master_port == 0) variables["MASTER_PORT"] = kAuto;
  if (!job.distributed) {
    // A single non-distributed process gets no rank variables. It keeps the restart counters if
    // restarts are allowed.
    std::erase_if(variables, [&](const auto& variable) {
      return job.options.supervision.max_restarts == 0 ||
             !text::contains(variable.first, "RESTART");
    });
  }
  return variables;
}

/// Replaces torchrun's macros $local_rank and ${local_rank} in `word`. A doubled dollar sign
/// escapes a macro: $$local_rank becomes the text $local_rank.
std::string with_local_rank(std::string_view word, int local_rank) {
  std::string result;
  while (!word.empty()) {
    const bool doubled = word.starts_with("$$");
    const std::string_view rest = word.substr(doubled);
    constexpr std::string_view kBare = "$local_rank", kBraced = "${local_rank}";
    const unsigned char next = rest.size() > kBare.size() ? rest[kBare.size()] : ' ';
    const bool bare = rest.starts_with(kBare) && !std::isalnum(next) && next != '_';
    const std::size_t length = bare ? kBare.size() : rest.starts_with(kBraced) ? kBraced.size() : 0;
    result += length == 0 ? std::string(word.substr(0, 1))
              : doubled   ? std::string(rest.substr(0, length))
                          : std::to_string(local_rank);
    word.remove_prefix(length == 0 ? 1 : doubled + length);
  }
  return result;
}

text::Strings arguments_of(const JobSpec& job, int local_rank) {
  text::Strings argv = job.argv;
  if (job.options.dialect != config::Dialect::torchrun) return argv;
  const std::size_t own = std::max<std::size_t>(job.options.program.command.size(), 1) - 1;
  for (std::size_t at = argv.size() - own; at < argv.size(); ++at)
    argv[at] = with_local_rank(argv[at], local_rank);
  return argv;
}

std::string prefix_of(const JobSpec& job, const RankPlan& rank) {
  const Environment macros{{"rank", std::to_string(rank.rank)},
                           {"local_rank", std::to_string(rank.local_rank)},
                           {"role_name", text::escaped(job.options.ranks.role)},
                           {"hostname", text::escaped(job.host_name)}};
  std::string prefix = job.options.output.prefix_template;
  for (const auto& [name, value] : macros) {
    prefix =
        text::replace_all(text::replace_all(prefix, "${" + name + "}", value), "$" + name, value);
  }
  return prefix;
}

Route route_of(const config::OutputOptions& output, int local_rank, int stream) {
  const auto chosen = [&](const config::OutputOptions::Streams& streams) {
    auto found = streams.find(local_rank);
    if (found == streams.end()) found = streams.find(output.kEveryRank);
    return found != streams.end() && (found->second & stream) != 0;
  };
  const bool teed = chosen(output.tee);
  const bool redirected = chosen(output.redirects);
  const bool wanted =
      output.shown_ranks.empty() || std::ranges::count(output.shown_ranks, local_rank) > 0;
  return {.show = wanted && (teed || !redirected),
          .log = teed || redirected || !output.log_dir.empty(),
          .prefix = teed || output.prefix_all};
}

/// Returns a rank's CUDA_VISIBLE_DEVICES when a scheduler starts several launchers (tasks) on a
/// machine. The rank's `own` device stands at index `local_rank`, where programs look for it.
/// Returns nullopt if this task cannot open enough devices for that.
std::optional<text::Strings> visible_devices_for(const Devices& devices,
                                                 const Membership& membership,
                                                 const std::string& own, int local_rank) {
  text::Strings view = *devices.visible;
  if (std::ssize(view) < membership.local_world_size) {
    view.clear();
    for (const std::string& identity : membership.machine_devices) {
      const auto entry = devices.openable.find(identity);
      const bool usable =
          entry != devices.openable.end() && std::ranges::count(view, entry->second) == 0;
      if (!usable && identity != kAuto) return std::nullopt;
      view.push_back(usable ? entry->second : identity);
    }
    if (local_rank >= std::ssize(view)) return std::nullopt;
    if (view[local_rank] == kAuto) view[local_rank] = own;
  } else {
    std::iter_swap(std::ranges::find(view, own), view.begin() + local_rank);
  }
  return view;
}

}  // namespace

std::vector<RankPlan> assign(const JobSpec& job, const Membership& membership,
                             const Environment& inherited, const Channels& channels) {
  const config::OutputOptions& output = job.options.output;
  Environment shared = job.variables;
  if (!membership.interface.empty()) {
    if (!lookup(inherited, "GLOO_SOCKET_IFNAME"))
      shared.emplace("GLOO_SOCKET_IFNAME", membership.interface);
    // The "=" asks NCCL for an exact match. Without it, eth1 would also match eth10.
    if (!job.nccl_chooses_interface)
      shared.emplace(contract::kNcclInterface, "=" + membership.interface);
  }
  shared[contract::kBoard] = channels.board;
  shared.erase(contract::kUseAgentStore);
  if (!job.observer_folder.empty()) {
    const auto own = shared.find("PYTHONPATH");
    const std::string rest =
        own != shared.end() ? own->second : lookup(inherited, "PYTHONPATH").value_or("");
    shared["PYTHONPATH"] = job.observer_folder + (rest.empty() ? "" : ":" + rest);
    shared[contract::kObserver] = channels.observer;
  }

  const bool on_accelerator = job.devices.kind == DeviceKind::accelerator;
  std::vector<RankPlan> ranks;
  for (int slot = 0; slot < job.local_ranks; ++slot) {
    RankPlan& rank = ranks.emplace_back();
    rank.rank = membership.first_rank + slot;
    rank.local_rank = membership.first_local_rank + slot;
    const int place =
        slot < std::ssize(membership.devices) ? membership.devices[slot] : rank.local_rank;
    const std::string device = job.devices.of(place);
    const bool misplaced = !job.devices.identities.empty() &&
                           (place != rank.local_rank ||
                            std::ssize(job.devices.identities) < membership.local_world_size);
    const auto view = misplaced && !job.virtual_local_rank
                          ? visible_devices_for(job.devices, membership, device, rank.local_rank)
                          : std::nullopt;
    const bool is_virtual = job.virtual_local_rank || (misplaced && !view);
    rank.device = job.devices.label + (on_accelerator ? " " + device : "");
    // If accel itself decided to show each rank only its own GPU and set LOCAL_RANK=0, $local_rank
    // in the program's arguments becomes 0 too. If the user asked for that with
    // --virtual_local_rank, $local_rank stays the true local rank, as it does in torchrun.
    const bool bound = is_virtual && !job.options.devices.virtual_local_rank;
    rank.argv = arguments_of(job, bound ? 0 : rank.local_rank);
    rank.prefix = prefix_of(job, rank);
    rank.out = route_of(output, rank.local_rank, output.kStdout);
    rank.err = route_of(output, rank.local_rank, output.kStderr);
    if (!job.cpus.empty()) rank.cpus = job.cpus[slot];

    rank.variables = identity_of(job, membership, rank, is_virtual);
    rank.variables[contract::kSlot] = std::to_string(slot);
    if (job.distributed && !job.observer_folder.empty()) {
      rank.variables[contract::kStorePort] = rank.variables["MASTER_PORT"];
    }
    if (const std::string& folder = channels.error_folder; !folder.empty()) {
      rank.variables[contract::kErrorFile] =
          folder == kAuto ? folder : fmt::format("{}/error-{}.json", folder, slot);
    }
    if (is_virtual && on_accelerator) rank.variables[job.devices.variable] = device;
    if (view) rank.variables[job.devices.variable] = text::join(*view, ",");
    rank.variables.insert(shared.begin(), shared.end());
  }
  return ranks;
}

Environment environment_of(const RankPlan& rank, Environment inherited) {
  for (const std::string_view name : contract::identity_variables())
    inherited.erase(std::string(name));
  for (const char* name : {contract::kUseAgentStore, contract::kErrorFile, contract::kObserver,
                           contract::kStorePort, contract::kLocalRank}) {
    inherited.erase(name);
  }
  for (const auto& [name, value] : rank.variables) inherited[name] = value;
  return inherited;
}

bool keeps_logs(const JobSpec& job) {
  const config::OutputOptions& output = job.options.output;
  for (int slot = 0; slot < job.local_ranks; ++slot) {
    const int local_rank = job.cluster.first_local_rank + slot;
    if (route_of(output, local_rank, output.kStdout | output.kStderr).log) return true;
  }
  return !output.stdout_filters.empty() || !output.stderr_filters.empty();
}

}  // namespace accel::plan
