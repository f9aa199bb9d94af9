// Implements `accel launch` and `accel test`, and the accel process that those commands start on
// each other host through ssh or mpirun.
#include "launch.hpp"

#include <unistd.h>

#include <cstdlib>

#include <accel/contract.hpp>

#include "base/log.hpp"
#include "base/network.hpp"
#include "base/os/error.hpp"
#include "command.hpp"
#include "config/resolve.hpp"
#include "contract/nccl.hpp"
#include "dry_run.hpp"
#include "host/torch_devices.hpp"
#include "job/history.hpp"
#include "remote/launch.hpp"
#include "remote/uplink.hpp"
#include "rendezvous/refusal.hpp"
#include "supervise/local_job.hpp"

namespace accel {
namespace {

void print_warnings(const text::Strings& warnings) {
  for (const std::string& warning : warnings) log::warn(warning);
}

void print_summary(const plan::JobSpec& job, const text::Strings& warnings) {
  if (job.cluster.silent) log::set_level(log::Level::warning);
  print_warnings(warnings);
  log::info(job.summary);
}

int run_plan(const plan::JobSpec& job, const host::Host& host) {
  supervise::Parent user;
  return supervise::run(job, host, user);
}

int run_plan(const plan::Placement& placement, const host::Host& host) {
  return remote::run(placement, host);
}

int plan_and_run(const Invocation& invocation, const config::Loaded& loaded, host::Host& host) {
  if (!loaded.errors.empty()) throw Error(text::join(loaded.errors, "\n"));
  const bool as_json = invocation.flags.is_on("json");
  if (as_json && !invocation.flags.is_on("dry_run")) throw Error("--json needs --dry_run");

  text::Strings warnings;
  config::Options options = config::resolve(loaded, host.environment, warnings);
  options.program.command = invocation.operands;
  if (invocation.operands.empty()) options.program.kind = config::ProgramOptions::Kind::check;
  options.history.flags = invocation.flag_words;
  options.history = job::find_history(options, host.working_folder, host.environment);
  if (const auto& history = options.history;
      !history.resumes.empty() && history.checkpoints.empty()) {
    warnings.push_back("the record of job " + history.resumes +
                       " names no checkpoint, so the script may start from its beginning");
  }
  const auto planned = plan_here(options, host, warnings);
  const auto* job = std::get_if<plan::JobSpec>(&planned);
  job ? print_summary(*job, warnings) : print_warnings(warnings);

  warnings.insert(warnings.begin(), loaded.warnings.begin(), loaded.warnings.end());
  return std::visit(
      [&](const auto& plan) {
        if (!options.dry_run) return run_plan(plan, host);
        as_json ? print_json(plan, host, warnings) : print_text(plan, host);
        return 0;
      },
      planned);
}

/// For a job that cannot start here because of `why`, plans only how to reach the launchers on its
/// other machines and tell them. Returns nothing if there is no launcher to tell, or if the
/// settings do not say where they are.
std::optional<plan::JobSpec> plan_refusal(const config::Loaded& loaded, const host::Host& host,
                                          const Error& why) try {
  if (loaded.config.is_on("dry_run")) return std::nullopt;
  return plan::plan_refusal(config::resolve_layout(loaded, host.environment), host, why);
} catch (const Error&) {
  return std::nullopt;
}

/// Runs `accel launch`, or `accel test` if the invocation names no program.
int launch(const Invocation& invocation) {
  host::Host host = host::probe(contract::current_variables());
  const config::Loaded loaded = load_settings(invocation, host);
  print_warnings(loaded.warnings);
  try {
    return plan_and_run(invocation, loaded, host);
  } catch (const Error& error) {
    return refuse_job(invocation, error);
  }
}

/// Runs this host's ranks for the accel that started this one through ssh or mpirun, in the working
/// folder and with the variables that it sent over `uplink`.
int run_remote(remote::Uplink& uplink) {
  plan::RemoteJob remote = uplink.job();
  log::set_level(remote.options.log_level);
  if (chdir(remote.folder.c_str()) != 0) {
    const std::string cause = errno_text();
    throw Error("cannot enter " + remote.folder + ": " + cause +
                "; the directory in which you run accel must exist on every host");
  }
  remote.variables["PWD"] = remote.folder;
  for (const auto& [name, value] : remote.variables) setenv(name.c_str(), value.c_str(), 1);
  host::Host host = host::probe(contract::current_variables());
  if (!uplink.through_ssh()) config::adopt_mpi_layout(remote.options.machines, host.environment);

  text::Strings warnings;
  auto job = std::get<plan::JobSpec>(plan_here(remote.options, host, warnings));
  print_summary(job, warnings);
  uplink.await_start(job.cluster);
  return supervise::run(job, host, uplink);
}

}  // namespace

std::variant<plan::JobSpec, plan::Placement> plan_here(const config::Options& options,
                                                       host::Host& host, text::Strings& warnings) {
  const Environment environment = options.variables.over(host.environment);
  if (plan::needs_accelerators(options)) {
    log::debug("looking for accelerators");
    host.accelerators = host::find_accelerators(environment);
  }
  if (options.machines.count.value > 1) {
    host.nccl_chooses_interface = contract::nccl_has_interface(environment) || has_interface("ib");
  }
  const config::ProgramOptions& program = options.program;
  if (!program.is_absent()) {
    host.ask_torch = [&host, environment, python = program.python](const host::Vendor* vendor) {
      log::debug("asking torch for its devices");
      return host::ask_torch(host, python, vendor, environment, kTimeToImportTorch);
    };
    host.has_cpu_torch = [&host, environment, python = program.python] {
      return host::has_cpu_torch(host, python, environment, kTimeToImportTorch);
    };
  }
  if (options.devices.pin) host.topology = host::read_topology(host.accelerators);
  return plan::plan(options, host, warnings);
}

int refuse_job(const Invocation& invocation, const Error& why) {
  for (const std::string& line : text::split(why.what(), "\n")) log::error(line);
  const host::Host host = host::probe(contract::current_variables());
  if (const auto job = plan_refusal(load_settings(invocation, host), host, why)) {
    if (!job->cluster.silent) log::info("reporting this error to the job's other launchers");
    log::set_level(log::Level::error);
    rendezvous::deliver_refusal(*job, host);
  }
  return why.exit_code();
}

int run_remote_launcher() {
  remote::Uplink uplink;
  try {
    return run_remote(uplink);
  } catch (const std::exception& error) {
    uplink.report(protocol::report_of(exit_code_of(error), error.what()));
    return exit_code_of(error);
  }
}

Subcommand launch_command() {
  return {.name = "launch",
          .operands = "PROGRAM [ARGUMENTS...]",
          .summary = "Start a job: run a Python script, a module or a program on every rank",
          .examples = {"accel launch train.py --lr 3e-4",
                       "accel launch --cpu --num_processes 2 train.py",
                       "accel launch --nproc_per_node 8 --mixed_precision bf16 -m package.train",
                       "accel launch --hosts node-a,node-b --hang_timeout 600 train.py"},
          .flags = {"config_file", "module", "no_python", "run_path", "resume", "dry_run", "json",
                    "quiet", "verbose", "strict", "print_completion"},
          .takes_settings = true,
          .run = launch};
}

Subcommand test_command() {
  return {
      .name = "test",
      .summary = "Check that ranks can connect and train with your settings, without your script",
      .examples = {"accel test", "accel test --cpu --num_processes 4",
                   "accel test --worker python"},
      .flags = {"config_file", "worker", "check_timeout", "dry_run", "json", "quiet", "verbose",
                "strict"},
      .takes_settings = true,
      .run = launch};
}

}  // namespace accel
