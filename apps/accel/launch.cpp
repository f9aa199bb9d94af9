#include "launch.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <accel/contract.hpp>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "elsewhere.hpp"
#include "plan/plan.hpp"
#include "supervise/supervisor.hpp"

namespace accel {
namespace {

void print_json(const plan::LaunchPlan& plan, const text::Strings& warnings) {
  using Json = nlohmann::ordered_json;
  Json ranks = Json::array();
  for (const plan::RankPlan& rank : plan.ranks) {
    ranks.push_back({{"rank", rank.rank}, {"argv", rank.argv}, {"env", rank.variables}});
    if (!rank.cpus.empty()) ranks.back()["cpus"] = rank.cpus;
  }
  const Json whole{{"ranks", ranks}, {"warnings", warnings}};
  fmt::print("{}\n", whole.dump(2, ' ', false, Json::error_handler_t::replace));
}

/// Prints what all ranks share once, then what is each rank's own.
void print_text(const plan::LaunchPlan& plan) {
  Environment shared = plan.ranks.front().variables;
  for (const plan::RankPlan& rank : plan.ranks) {
    std::erase_if(shared, [&](const auto& variable) {
      const auto own = rank.variables.find(variable.first);
      return own == rank.variables.end() || own->second != variable.second;
    });
  }
  fmt::print("every rank runs\n ");
  for (const std::string& word : plan.ranks.front().argv)
    fmt::print(" {}", text::shell_quote(word));
  fmt::print("\nwith\n");
  for (const auto& [name, value] : shared) fmt::print("  {}={}\n", name, value);
  for (const plan::RankPlan& rank : plan.ranks) {
    fmt::print("rank {} on {}{}\n", rank.rank, rank.device,
               rank.cpus.empty() ? "" : ", pinned to CPU " + text::ranges(rank.cpus));
    for (const auto& [name, value] : rank.variables) {
      if (!shared.contains(name)) fmt::print("  {}={}\n", name, value);
    }
  }
}

}  // namespace

int launch(std::string_view subcommand, const Invocation& invocation, const ChooseProgram& choose) {
  host::Host host = host::probe(contract::current_variables());
  auto [config, file, warnings, errors] = load_settings(invocation, host);
  for (const std::string& warning : warnings) log::warn(warning);
  if (!errors.empty()) throw Error(text::join(errors, "\n"));
  if (config.is_on("json") && !config.is_on("dry_run")) throw Error("--json needs --dry_run");
  if (const auto code = launch_elsewhere(subcommand, invocation, config, file, host)) return *code;

  if (plan::needs_accelerators(config))
    host.accelerators = host::find_accelerators(host.environment);
  if (plan::needs_topology(config)) host.topology = host::read_topology(host.accelerators);
  const text::Strings command = choose(config, host);
  const plan::JobSpec job = plan::plan(config, host, command);
  if (job.cluster.echoes) log::be_quiet();
  for (const std::string& warning : job.warnings) log::warn(warning);
  log::info(fmt::format("{}, {}", job.summary, file ? "config " + *file : "no config file"));
  if (!config.is_on("dry_run")) return supervise::run(job, host);

  const plan::LaunchPlan plan = plan::assign(job, plan::as_configured(job), host.environment);
  warnings.insert(warnings.end(), job.warnings.begin(), job.warnings.end());
  config.is_on("json") ? print_json(plan, warnings) : print_text(plan);
  return 0;
}

Subcommand launch_command() {
  return {
      .name = "launch",
      .operands = "PROGRAM [ARGUMENTS...]",
      .summary = "Run a program, a Python script or a module on every rank",
      .examples = {"accel launch train.py --lr 3e-4", "accel launch --cpu --num_processes 2 train",
                   "accel launch --nproc_per_node 8 --mixed_precision bf16 -m package.train",
                   "accel launch --hosts node-a,node-b --hang_timeout 600 train.py"},
      .flags = {"config_file", "module", "no_python", "run_path", "dry_run", "json", "quiet",
                "verbose", "strict", "print_completion"},
      .takes_settings = true,
      .run = [](const Invocation& invocation) {
        return launch("launch", invocation,
                      [&](config::Config&, const host::Host&) { return invocation.operands; });
      }};
}

}  // namespace accel
