#include "base/os/error.hpp"
#include "host/programs.hpp"
#include "launch.hpp"
#include "plan/plan.hpp"

namespace accel {
namespace {

text::Strings choose_checker(config::Config& config, const host::Host& host) {
  const auto native = host::find_helper(host, "accel-check");
  if (config.text("worker") == "native" && !native) {
    throw Error("accel-check is not installed beside accel; use --worker python");
  }
  const bool xla = config.text("distributed_type") == "XLA" && !config.is_on("use_cpu");
  const bool python = config.given("worker") ? config.text("worker") == "python" : !native || xla;
  if (xla) config.set("main_training_function", {"main"}, {config::Source::flag, "accel test"});
  text::Strings command{python ? host::python_file(host, "check.py") : *native, "--timeout",
                        config.text("check_timeout")};

  // Where each machine gives its own count, only the rendezvous knows the total.
  const plan::JobSpec job = plan::plan(config, host, command);
  if (xla && config.given("num_processes")) {
    command.insert(command.end(), {"--world_size", config.text("num_processes")});
  } else if (!xla && (job.cluster.launchers == 1 ||
                      config.source("num_processes") > config.source("nproc_per_node"))) {
    command.insert(command.end(),
                   {"--world_size", std::to_string(plan::as_configured(job).world_size)});
  }
  return command;
}

}  // namespace

Subcommand test_command() {
  return {.name = "test",
          .summary = "Check that a job with these settings can communicate and train",
          .examples = {"accel test", "accel test --cpu --num_processes 4",
                       "accel test --worker python"},
          .flags = {"config_file", "worker", "check_timeout", "dry_run", "json", "quiet", "verbose",
                    "strict"},
          .takes_settings = true,
          .run = [](const Invocation& invocation) {
            return launch("test", invocation, choose_checker);
          }};
}

}  // namespace accel
