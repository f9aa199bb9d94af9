// The state that the steps of `plan` share, and the steps themselves, each of which has its own
// file.
#pragma once

#include <string>

#include "base/os/error.hpp"
#include "plan/plan.hpp"

namespace accel::plan {

using config::Engine;
using config::Options;

/// The job planned so far, and the warnings and errors found on the way.
struct Planner {
  const Options& options;
  const host::Host& host;
  text::Strings& warnings;
  JobSpec job;
  /// The host's environment with `--env` applied. It decides which devices the ranks see.
  Environment environment = options.variables.over(host.environment);
  text::Strings errors;
  int exit_code = kExitUsage;
  /// Why the job's devices could not be counted; empty if they were counted.
  std::string count_failure;

  void warn(std::string message) { warnings.push_back(std::move(message)); }
  void refuse(std::string message) { errors.push_back(std::move(message)); }
  /// Reports that this machine lacks hardware or a file. That is an error, but only a warning in a
  /// dry run.
  void report_missing(std::string message, int code = kExitUsage) {
    if (options.dry_run) return warn(std::move(message));
    if (errors.empty()) exit_code = code;
    refuse(std::move(message));
  }

  bool inherits(std::string_view variable) const {
    return lookup(host.environment, variable).has_value();
  }
  Engine engine() const { return options.devices.engine.value; }
  bool names_an_engine() const {
    return engine() != Engine::unspecified && engine() != Engine::single;
  }
};

/// True if the options ask for one rank on each device, so the number of devices decides the
/// number of ranks.
bool counts_by_devices(const Planner& planner);
/// True if accel runs the user's program as a Python script or module.
bool runs_python(const config::ProgramOptions& program);
/// True if Python runs the program, or if the program is itself a Python interpreter, as in
/// `accel launch python train.py`.
bool starts_python(const config::ProgramOptions& program);

/// Plans the launchers to start on the hosts that the options name.
Placement place(const Options& options, const host::Host& host, text::Strings& warnings);

// The steps for one machine. Each fills in its part of `planner.job`; plan.cpp gives their order.
void plan_cluster(Planner& planner);
void plan_devices(Planner& planner);
void plan_ranks(Planner& planner);
void plan_program(Planner& planner);
void plan_variables(Planner& planner);
void plan_binding(Planner& planner);
void plan_preload(Planner& planner);

}  // namespace accel::plan
