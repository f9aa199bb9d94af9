// From the user's command to the arguments that each rank is executed with.
#include <fmt/format.h>

#include "host/programs.hpp"
#include "plan/planner.hpp"

namespace accel::plan {
namespace {

std::string choose_python(Planner& planner) {
  const std::string asked = planner.config.text("python");
  const auto python = host::find_python(planner.host, asked);
  if (python) return *python;
  const std::string named =
      asked.empty() ? lookup(planner.host.environment, "PYTHON_EXEC").value_or("") : asked;
  planner.lack(named.empty() ? "found no python3 on PATH; activate an environment or pass --python"
                             : fmt::format("cannot find the Python '{}' that {} names", named,
                                           asked.empty() ? "PYTHON_EXEC" : "--python"),
               kExitNotFound);
  return named.empty() ? "python3" : named;
}

std::string choose_executable(Planner& planner, const std::string& name) {
  const auto path = host::find_program(planner.host, name);
  if (!path) {
    planner.lack(fmt::format("cannot find the program '{}'{}", name,
                             text::contains(name, "/")
                                 ? ""
                                 : " in the working folder, on PATH or beside accel; for a Python "
                                   "module, pass -m"),
                 kExitNotFound);
  } else if (planner.host.file_kind(*path) == host::FileKind::folder) {
    planner.lack(fmt::format("'{}' is a folder, not a program", *path), kExitNotExecutable);
  } else if (planner.host.file_kind(*path) != host::FileKind::executable) {
    planner.lack(fmt::format("'{}' is not executable; run chmod +x on it, or pass --run_path if it "
                             "is a Python script",
                             *path),
                 kExitNotExecutable);
  }
  return path.value_or(name);
}

/// The shim imports the script and hands its training function to torch_xla's spawn.
text::Strings xla_shim(Planner& planner) {
  const config::Config& config = planner.config;
  text::Strings words{host::python_file(planner.host, "xla.py"), "--function",
                      config.text("main_training_function")};
  const int launchers = planner.job.cluster.launchers;
  const int processes = config.given("nproc_per_node")
                            ? config.integer("nproc_per_node")
                            : config.integer("num_processes") / launchers;
  if (processes > 0) words.insert(words.end(), {"--processes", std::to_string(processes)});
  if (config.is_on("module")) words.emplace_back("--module");
  words.emplace_back("--");

  const auto setting_of = [&](const char* name) {
    const auto own = lookup(planner.job.variables, name);
    return text::lower(own.value_or(lookup(planner.host.environment, name).value_or("")));
  };
  if (setting_of("PJRT_DEVICE") == "cpu" && processes > 1) {
    planner.refuse(
        "torch_xla's collectives do not work across processes under PJRT_DEVICE=CPU; use "
        "--num_processes 1, or --cpu for ranks over Gloo");
  }
  if (const std::string use = setting_of("USE_TORCH_XLA");
      !use.empty() && use != "1" && use != "true" && use != "yes" && use != "on") {
    planner.refuse(fmt::format("{} needs torch_xla, which USE_TORCH_XLA turns off; unset it",
                               config.cite("distributed_type")));
  }
  return words;
}

}  // namespace

void plan_program(Planner& planner, const text::Strings& command) {
  const config::Config& config = planner.config;
  JobSpec& job = planner.job;
  const std::string& program = command.front();
  const bool module = config.is_on("module");
  const bool xla = job.devices.kind == DeviceKind::xla;
  if (module && config.is_on("no_python")) planner.refuse("-m and --no_python exclude each other");

  job.python = module || config.is_on("run_path") ||
               (program.ends_with(".py") && !config.is_on("no_python"));
  job.argv = command;
  if (!job.python) {
    if (xla) planner.refuse("an XLA job runs a Python script or module, not '" + program + "'");
    job.argv.front() = choose_executable(planner, program);
    return;
  }
  if (!module && planner.host.file_kind(program) == host::FileKind::missing) {
    planner.lack(fmt::format("cannot find the script '{}'{}", program,
                             program.starts_with('/') ? "" : " in " + planner.host.working_folder),
                 kExitNotFound);
  }
  const text::Strings before = xla      ? xla_shim(planner)
                               : module ? text::Strings{"-m"}
                                        : text::Strings{};
  job.argv.insert(job.argv.begin(), before.begin(), before.end());
  job.argv.insert(job.argv.begin(), choose_python(planner));
}

}  // namespace accel::plan
