#include "dry_run.hpp"

#include <ranges>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "config/secrets.hpp"

namespace accel {
namespace {

using nlohmann::json;

void print(const json& plan) {
  fmt::print("{}\n", plan.dump(2, ' ', false, json::error_handler_t::replace));
}

std::string quoted(const text::Strings& words) {
  return text::escaped(config::masked_command(words));
}

void print_variable(const std::string& name, const std::string& value) {
  fmt::print("  {}\n", text::escaped(name + "=" + config::masked_value(name, value)));
}

Environment masked_variables(Environment variables) {
  for (auto& [name, value] : variables) value = config::masked_value(name, value);
  return variables;
}

/// Returns the settings, such as machine_rank and gpu_ids, with which a user could run one host's
/// part of a multi-host job by hand.
Environment layout_of(const config::Options& options) {
  Environment shown{{"gpu_ids", text::join(options.devices.gpu_ids.value, ",")},
                    {"nproc_per_node", options.ranks.word},
                    {"main_process_ip", options.machines.address},
                    {"rdzv_endpoint", options.machines.endpoint}};
  std::erase_if(shown, [](const auto& setting) { return setting.second.empty(); });
  if (options.devices.gpu_ids.given) shown.emplace("gpu_ids", "all");
  for (const auto& [key, number] : {std::pair{"num_machines", options.machines.count},
                                    {"machine_rank", options.machines.rank},
                                    {"num_processes", options.ranks.total},
                                    {"nproc_per_node", options.ranks.per_machine},
                                    {"main_process_port", options.machines.port}}) {
    if (number.given) shown.emplace(key, std::to_string(number.value));
  }
  return shown;
}

/// Returns only the names of `variables`, because their values may be secrets.
text::Strings names_of(const Environment& variables) {
  const auto names = std::views::keys(variables);
  return {names.begin(), names.end()};
}

}  // namespace

// The command and the variables that all ranks share are printed once, and then each rank's own.
void print_text(const plan::JobSpec& job, const host::Host& host) {
  const auto ranks = plan::assign(job, plan::as_configured(job), host.environment);
  const auto runs_shared_command = [&](const plan::RankPlan& rank) {
    return rank.argv == job.argv;
  };
  Environment shared = ranks.front().variables;
  for (const plan::RankPlan& rank : ranks) {
    std::erase_if(shared, [&](const auto& variable) {
      const auto own = rank.variables.find(variable.first);
      return own == rank.variables.end() || own->second != variable.second;
    });
  }
  fmt::print("every rank {}runs\n  {}\nwith\n",
             job.fork_server_folder.empty() ? "" : "is forked from a fork server, and ",
             quoted(job.argv));
  for (const auto& [name, value] : shared) print_variable(name, value);
  for (const plan::RankPlan& rank : ranks) {
    fmt::print("rank {} on {}{}\n", rank.rank, text::escaped(rank.device),
               rank.cpus.empty() ? "" : ", pinned to CPU " + text::ranges(rank.cpus));
    if (!runs_shared_command(rank)) fmt::print("  runs {}\n", quoted(rank.argv));
    for (const auto& [name, value] : rank.variables) {
      if (!shared.contains(name)) print_variable(name, value);
    }
  }
}

void print_text(const plan::Placement& placement, const host::Host& /*host*/) {
  const text::Strings& command = placement.shared.options.program.command;
  fmt::print("every host runs\n  accel {}\nin {}, with the variables\n  {}\n",
             command.empty() ? "test" : "launch " + quoted(command),
             text::escaped(placement.shared.folder),
             text::escaped(text::join(names_of(placement.shared.variables), " ")));
  for (std::size_t index = 0; const auto& [host, argv] : placement.launchers) {
    fmt::print("{}\n  {}\n", host.name, quoted(argv));
    for (const auto& [key, value] : layout_of(placement.job_of(index++).options)) {
      fmt::print("  {}: {}\n", key, text::escaped(value));
    }
  }
}

void print_json(const plan::JobSpec& job, const host::Host& host, const text::Strings& warnings) {
  json ranks = json::array();
  for (const plan::RankPlan& rank : plan::assign(job, plan::as_configured(job), host.environment)) {
    ranks.push_back({{"rank", rank.rank},
                     {"argv", config::masked_words(rank.argv)},
                     {"env", masked_variables(rank.variables)}});
    if (!rank.cpus.empty()) ranks.back()["cpus"] = rank.cpus;
  }
  print({{"ranks", ranks}, {"warnings", warnings}});
}

void print_json(const plan::Placement& placement, const host::Host& /*host*/,
                const text::Strings& warnings) {
  json hosts = json::array();
  for (const auto& [host, argv] : placement.launchers) {
    const plan::RemoteJob job = placement.job_of(hosts.size());
    hosts.push_back({{"host", host.name},
                     {"argv", config::masked_words(argv)},
                     {"folder", job.folder},
                     {"program", config::masked_words(job.options.program.command)},
                     {"settings", layout_of(job.options)},
                     {"variables", names_of(job.variables)}});
  }
  print({{"ranks", json::array()}, {"warnings", warnings}, {"hosts", hosts}});
}

}  // namespace accel
