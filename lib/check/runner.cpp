#include "check/runner.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include <fmt/format.h>

#include "check/checks.hpp"
#include "check/pairs.hpp"
#include "host/gpu_state.hpp"
#include "host/probe.hpp"

namespace accel::check {
namespace {

using nlohmann::json;

/// Returns NVML's view of this rank's GPU as JSON text, or "null" if NVML does not know the GPU.
std::string describe_own_gpu(const Rank& rank) {
  const host::Accelerators found = host::find_accelerators(rank.environment);
  const host::Nvml nvml(rank.environment);
  if (found.vendor != &host::nvidia() || !found.gpus || nvml.call("nvmlInit_v2") != 0)
    return "null";
  const text::Strings visible = *host::visible_devices(found, host::nvidia(), rank.environment);
  const host::Gpu* gpu =
      visible.empty() ? nullptr
                      : host::find_gpu(found, visible[rank.self.local_rank % visible.size()]);
  if (!gpu) return "null";
  const host::GpuState state = host::read_gpu_state(nvml, gpu->index);
  return json{{"index", gpu->index},
              {"hardware_fault", state.hardware_fault()},
              {"foreign_memory_use", state.foreign_memory_use({}, state.memory)},
              {"full", state.memory > state.capacity / 4 * 3}}
      .dump();
}

/// Throws if NVML shows that this rank's GPU is damaged or nearly full. This runs before the ranks
/// connect, because a bad GPU would fail the connection with a vaguer message. Returns true if the
/// GPU was checked, and false if there is no GPU that NVML knows.
bool check_gpu_health(Rank& rank) {
  if (!rank.is_set_up_for_gpus()) return false;
  rank.begin("GPU health");
  json gpu;
  try {
    gpu = json::parse(
        host::Probe(rank.options.timeout, [&] { return describe_own_gpu(rank); }).answer());
  } catch (const Error& error) {
    rank.fail(fmt::format("NVML on {} is stuck: {}; see dmesg", host_name(), error.what()));
  }
  if (gpu.is_null()) return false;
  const std::string name = fmt::format("GPU {} on {} ", gpu["index"].get<int>(), host_name());
  const std::string fault = gpu["hardware_fault"], foreign_use = gpu["foreign_memory_use"];
  if (!fault.empty()) rank.fail(name + fault + "; reset it, or leave it out with --gpu_ids");
  if (!foreign_use.empty() && gpu["full"] == true)
    rank.fail(name + foreign_use + "; free that memory, or choose another GPU with --gpu_ids");
  if (!foreign_use.empty()) write_all(STDERR_FILENO, "warning: " + name + foreign_use + "\n");
  return true;
}

void connect(Rank& rank) {
  rank.begin("connection");
  const json& seen = rank.connection = rank.ask("connect", connect_request(rank.options));
  rank.self.rank = seen.at("rank");
  rank.self.world_size = seen.at("size");
  rank.row("ok", fmt::format("{} on {}, {}", seen.value("backend", ""), seen.value("device", ""),
                             seen.value("library", "")));
}

/// Runs one check, and throws on every rank if the check failed on any rank.
void run_check(Rank& rank, const Check& check) {
  rank.begin(check.name);
  const bool inject_fault =
      check.name == rank.options.inject && rank.self.rank == rank.self.world_size - 1;
  const Finding finding = check.run(rank, check.name, inject_fault);
  const text::Strings problems = rank.exchange(finding.problem);
  std::vector<int> culprits;
  for (int each = 0; each < std::ssize(problems); ++each) {
    if (!problems[each].empty()) culprits.push_back(each);
  }
  if (culprits.empty()) return rank.row("ok", finding.detail);
  rank.row("FAILED", "on " + name_ranks(culprits));
  rank.disconnect_after_failure();
  rank.fail_for(culprits.front(), problems[culprits.front()]);
}

void run_all_checks(Rank& rank) {
  const bool checked_gpu = check_gpu_health(rank);
  if (rank.self.machines > 1) check_pairs(rank);
  connect(rank);
  if (checked_gpu) {
    rank.begin("GPU health");
    rank.row("ok", "NVML shows no fault");
  }
  for (const Check& check : checks()) {
    if (check.kind != Check::timing || rank.self.world_size > 1) run_check(rank, check);
  }
  rank.begin("shutdown");
  rank.ask("close");
  if (rank.self.rank != 0) return;
  if (rank.self.world_size == 1)
    write_all(
        STDOUT_FILENO,
        "Only one rank ran, so communication was not tested. Pass --num_processes 2 to test it.\n");
  write_all(STDOUT_FILENO,
            fmt::format("All checks passed on {}.\n", text::count(rank.self.world_size, "rank")));
}

}  // namespace

text::Strings injectable_checks() {
  text::Strings names;
  for (const Check& check : checks()) {
    if (check.kind == Check::injectable) names.emplace_back(check.name);
  }
  return names;
}

int run(const Options& options) try {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGPIPE, SIG_IGN);
  Rank rank(options);
  run_all_checks(rank);
  return 0;
} catch (const std::invalid_argument& error) {
  write_all(STDERR_FILENO, fmt::format("accel-check: {}\n", error.what()));
  return kExitUsage;
} catch (const Error& error) {
  write_all(STDERR_FILENO, text::printable(error.what()) + "\n");
  return error.exit_code();
}

}  // namespace accel::check
