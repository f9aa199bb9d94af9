#include <fmt/format.h>

#include <accel/contract.hpp>

#include "base/os/error.hpp"
#include "command.hpp"
#include "diagnose/env_report.hpp"
#include "version.hpp"

namespace accel {
namespace {

int report(const Invocation& invocation) {
  const config::Config& flags = invocation.flags;
  if (!flags.problems().empty()) throw Error(text::join(flags.problems(), "\n"));
  const host::Host host = host::probe(contract::current_variables());
  fmt::print("{}",
             diagnose::env_report({
                 .build = {ACCEL_VERSION, ACCEL_BUILD, ACCEL_TORCH_VERSION, ACCEL_NCCL_VERSION},
                 .host = host,
                 .load_settings = [&] { return load_settings(invocation, host); },
                 .timeout = flags.number("probe_timeout"),
                 .json = flags.is_on("json"),
             }));
  return 0;
}

}  // namespace

Subcommand env_command() {
  return {.name = "env",
          .summary = "Describe this machine and its setup, for a bug report",
          .examples = {"accel env", "accel env --config_file cluster.yaml --json"},
          .flags = {"config_file", "python", "json", "probe_timeout"},
          .run = report};
}

}  // namespace accel
