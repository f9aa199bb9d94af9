// The steps of `plan`, each in a file of its own.
#pragma once

#include <string>

#include "base/os/error.hpp"
#include "config/config.hpp"
#include "host/host.hpp"
#include "plan/job.hpp"

namespace accel::plan {

/// The job so far, and the objections to it.
struct Planner {
  const config::Config& config;
  const host::Host& host;
  JobSpec job;
  /// `distributed_type` once `--cpu` has had its say. Empty if nobody gave one.
  std::string type;
  text::Strings refusals;
  int exit_code = kExitUsage;

  void warn(std::string message) { job.warnings.push_back(std::move(message)); }
  void refuse(std::string message) { refusals.push_back(std::move(message)); }
  /// Hardware or a file is missing on this machine. A dry run only mentions that.
  void lack(std::string message, int code = kExitUsage);

  bool inherits(std::string_view variable) const {
    return lookup(host.environment, variable).has_value();
  }
};

bool asks_for_cpu(const config::Config& config);

void plan_devices(Planner& planner);
void plan_ranks(Planner& planner);
void plan_program(Planner& planner, const text::Strings& command);
void plan_variables(Planner& planner);
void plan_output(Planner& planner);
void plan_binding(Planner& planner);

}  // namespace accel::plan
