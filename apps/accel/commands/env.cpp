// `accel env` describes this machine for a bug report, with a timeout on every probe that may hang.
#include <fmt/format.h>

#include <accel/contract.hpp>

#include "base/os/error.hpp"
#include "command.hpp"
#include "host/probe.hpp"
#include "host/programs.hpp"
#include "host/torch_devices.hpp"
#include "render/env_report.hpp"
#include "version.hpp"

namespace accel {
namespace {

using host::Probe;

std::string facts_from(const Probe& probe) try {
  return probe.answer();
} catch (const Error& error) {
  return render::failure_facts(error.what());
}

/// Returns what `accel env` prints about the Python that a job would use, or why that Python could
/// not be inspected. `asked` is the `python` setting, which may be empty.
std::string probe_python(const host::Host& host, const std::string& asked, double timeout) {
  std::string path;
  const auto inspect = [&] {
    return render::python_facts(path, host::inspect_python(path, host.environment));
  };
  try {
    path = Probe(timeout, [&] { return host::find_python(host, asked).value_or(""); }).answer();
    if (path.empty()) throw Error(asked.empty() ? "no Python was found" : asked + " was not found");
    return Probe(timeout, inspect).answer();
  } catch (const Error& error) {
    return render::failure_facts(error.what(), path);
  }
}

int report(const Invocation& invocation) {
  using namespace render;
  const config::Config& flags = invocation.flags;
  if (!flags.problems().empty()) throw Error(text::join(flags.problems(), "\n"));
  const host::Host host = host::probe(contract::current_variables());
  const double timeout = flags.number("probe_timeout");

  const Probe gpus(timeout, [&] {
    host::Host probed = host;
    probed.accelerators = host::find_accelerators(host.environment);
    if (probed.accelerators.vendor && !probed.accelerators.gpus) {
      // torch gets less than the whole timeout, so that the probe can still report the devices that
      // the kernel shows if torch hangs.
      host::count_with_torch(probed, load_settings(invocation, host).config.text("python"),
                             0.9 * timeout);
    }
    return gpu_facts(probed.accelerators);
  });
  const Probe system(timeout, [&] { return system_facts(host::inspect_system(), host.cores); });
  const Probe config(timeout, [&] { return config_facts(load_settings(invocation, host)); });
  const bool has_runtime = host::find_helper(host, "accel-check").has_value();
  EnvFacts facts{.accel = build_facts({ACCEL_VERSION, ACCEL_BUILD, host.accel, has_runtime,
                                       ACCEL_TORCH_VERSION, ACCEL_NCCL_VERSION}),
                 .scheduler = scheduler_facts(host),
                 .variables = variable_facts(host.environment),
                 .config = facts_from(config)};
  facts.python = probe_python(host, python_setting(facts.config), timeout);
  facts.system = facts_from(system);
  facts.gpus = facts_from(gpus);
  fmt::print("{}", env_report(facts, flags.is_on("json")));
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
