// Turns the user's command into the arguments with which each rank is executed.
#include <filesystem>

#include <fmt/format.h>

#include "config/secrets.hpp"
#include "host/programs.hpp"
#include "plan/planner.hpp"

namespace accel::plan {
namespace {

using ProgramKind = config::ProgramOptions::Kind;

std::string choose_python(Planner& planner) {
  const std::string& asked = planner.options.program.python;
  const auto python = host::find_python(planner.host, asked);
  if (python) return *python;
  const std::string named =
      asked.empty() ? lookup(planner.host.environment, "PYTHON_EXEC").value_or("") : asked;
  planner.report_missing(named.empty()
                             ? "found no python3 on PATH; activate an environment or pass --python"
                             : fmt::format("cannot find the Python '{}' that {} names", named,
                                           asked.empty() ? "PYTHON_EXEC" : "--python"),
                         kExitNotFound);
  return named.empty() ? "python3" : named;
}

std::string choose_executable(Planner& planner, const std::string& name) {
  const auto path = host::find_program(planner.host, name);
  if (!path) {
    std::string more = name.empty() ? "; is a shell variable unset?" : text::lookalike_in(name);
    if (more.empty() && !text::contains(name, "/"))
      more = " in the working folder, on PATH or beside accel; for a Python module, pass -m";
    planner.report_missing(fmt::format("cannot find the program '{}'{}",
                                       text::escaped(config::masked_text(name)), more),
                           kExitNotFound);
  } else if (planner.host.file_kind(*path) == host::FileKind::folder) {
    planner.report_missing(fmt::format("'{}' is a folder, not a program", *path),
                           kExitNotExecutable);
  } else if (path->ends_with(".ipynb")) {
    planner.report_missing(
        fmt::format("'{}' is a notebook, not a program; open it in Jupyter, and call "
                    "accel_launch.notebook_launcher from a cell",
                    *path),
        kExitNotExecutable);
  } else if (planner.host.file_kind(*path) != host::FileKind::executable) {
    planner.report_missing(
        fmt::format("'{}' is not executable; run chmod +x on it, or pass --run_path if it "
                    "is a Python script",
                    *path),
        kExitNotExecutable);
  }
  return path.value_or(name);
}

int xla_processes(const Planner& planner) {
  const config::RankOptions& ranks = planner.options.ranks;
  return ranks.per_machine.given ? ranks.per_machine.value
                                 : ranks.total.value / planner.job.cluster.launchers;
}

/// Returns the command for xla.py, which imports the user's script and passes its training function
/// to torch_xla's spawn.
text::Strings xla_shim(const Planner& planner) {
  const config::ProgramOptions& program = planner.options.program;
  text::Strings words{host::python_file(planner.host, "xla.py"), "--function",
                      program.kind == ProgramKind::check ? "main" : program.xla_function};
  const int processes = xla_processes(planner);
  if (processes > 0) words.insert(words.end(), {"--processes", std::to_string(processes)});
  if (program.kind == ProgramKind::module) words.emplace_back("--module");
  words.emplace_back("--");
  return words;
}

void check_xla_can_run(Planner& planner) {
  const auto setting_of = [&](const char* name) {
    const auto own = lookup(planner.job.variables, name);
    return text::lower(own.value_or(lookup(planner.host.environment, name).value_or("")));
  };
  if (setting_of("PJRT_DEVICE") == "cpu" && xla_processes(planner) > 1) {
    planner.refuse(
        "torch_xla's collectives do not work across processes under PJRT_DEVICE=CPU; use "
        "--num_processes 1, or --cpu for ranks over Gloo");
  }
  if (const std::string use = setting_of("USE_TORCH_XLA");
      !use.empty() && use != "1" && use != "true" && use != "yes" && use != "on") {
    planner.refuse(fmt::format("{} needs torch_xla, which USE_TORCH_XLA turns off; unset it",
                               planner.options.devices.engine.citation));
  }
}

/// Warns about a command that would run but is probably a mistake: another launcher, or Python
/// without a script.
void warn_of_suspect_command(Planner& planner) {
  const text::Strings& words = planner.job.argv;
  if (planner.job.local_ranks == 1) return;
  std::string name = std::filesystem::path(words[0]).filename();
  if (name.starts_with("python") && words.size() > 2 && words[1] == "-m") name = words[2];
  const bool launches =
      name == "torchrun" || name == "deepspeed" || name == "torch.distributed.run" ||
      name == "torch.distributed.launch" || name == "accelerate.commands.launch" ||
      ((name == "accel" || name == "accelerate") && words.size() > 1 && words[1] == "launch");
  if (launches) {
    planner.warn(
        fmt::format("'{}' is itself a launcher, so every rank starts a job of its own; "
                    "name the script in its place",
                    name));
  } else if (words.size() == 1 && (name == "python" || name == "python3")) {
    planner.warn(fmt::format("'{}' is given no script; is a shell variable unset?", name));
  }
}

/// Returns the command that the ranks of `accel test` run.
text::Strings check_command(Planner& planner) {
  using Checker = config::ProgramOptions::Checker;
  const JobSpec& job = planner.job;
  const Checker asked = planner.options.program.checker;
  const auto native = host::find_helper(planner.host, "accel-check");
  if (asked == Checker::native && !native) {
    planner.refuse("accel-check is not installed beside accel; use --worker python");
  }
  const bool xla = job.devices.kind == DeviceKind::xla;
  const bool python = !native || asked == Checker::python || (asked == Checker::any && xla);
  text::Strings command{python ? host::python_file(planner.host, "check.py") : *native, "--timeout",
                        fmt::format("{}", planner.options.program.check_timeout)};

  // If each machine gives its own rank count, the total is known only at the rendezvous, and
  // --world_size is left out.
  int world_size = planner.options.ranks.total.value;
  if (!xla && job.cluster.launchers == 1) world_size = job.local_ranks;
  if (world_size > 0) command.insert(command.end(), {"--world_size", std::to_string(world_size)});
  return command;
}

}  // namespace

bool runs_python(const config::ProgramOptions& program) {
  return program.kind == ProgramKind::module || program.kind == ProgramKind::script ||
         (program.kind == ProgramKind::by_name && !program.command.empty() &&
          program.command.front().ends_with(".py"));
}

bool starts_python(const config::ProgramOptions& program) {
  const text::Strings& command = program.command;
  return runs_python(program) ||
         (!command.empty() &&
          std::filesystem::path(command.front()).filename().native().starts_with("python"));
}

void plan_program(Planner& planner) {
  JobSpec& job = planner.job;
  const ProgramKind kind = planner.options.program.kind;
  const bool xla = job.devices.kind == DeviceKind::xla;
  if (xla) check_xla_can_run(planner);
  job.argv = kind == ProgramKind::check ? check_command(planner) : planner.options.program.command;
  if (job.argv.empty()) return;
  warn_of_suspect_command(planner);

  const std::string program = job.argv.front();
  const bool module = kind == ProgramKind::module;
  const bool python =
      kind == ProgramKind::check ? program.ends_with(".py") : runs_python(planner.options.program);
  job.can_preload = python && !xla;
  if (!python) {
    if (xla) {
      planner.refuse(fmt::format(
          "{} means an XLA job, which runs a Python script or module, not '{}'; name the script, "
          "or pass --cpu",
          planner.options.devices.engine.citation, text::escaped(program)));
    }
    job.argv.front() = choose_executable(planner, program);
    return;
  }
  if (!module && planner.host.file_kind(program) == host::FileKind::missing) {
    planner.report_missing(
        fmt::format("cannot find the script '{}'{}{}", text::escaped(program),
                    program.starts_with('/') ? "" : " in " + planner.host.working_folder,
                    text::lookalike_in(program)),
        kExitNotFound);
  }
  const text::Strings before = xla      ? xla_shim(planner)
                               : module ? text::Strings{"-m"}
                                        : text::Strings{};
  job.argv.insert(job.argv.begin(), before.begin(), before.end());
  job.python = choose_python(planner);
  job.argv.insert(job.argv.begin(), job.python);
}

}  // namespace accel::plan
