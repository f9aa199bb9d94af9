#pragma once

#include <string>
#include <vector>

#include "analysis/outcome.hpp"
#include "analysis/status.hpp"

namespace accel::render {

using namespace analysis;

enum class Ending { succeeded, failed, hung, stopped, not_started, regrouped };

/// The verdict on one attempt.
struct Report {
  int attempt = 0;
  Ending ending = Ending::succeeded;
  int exit_code = 0;
  double seconds = 0;
  double productive = 0;
  double importing = 0;
  std::string text;  ///< Empty if there is nothing to say.
  std::string json;
  bool restartable = false;
  int stop_signal = 0;  ///< The signal that a launcher got during the attempt, if any.
  int cause = -1;       ///< The rank, if one is named.
};

/// What befell an attempt from outside its ranks.
struct Interruption {
  std::string lost;        ///< The machines that went while it ran, whose outcomes are missing.
  bool regrouped = false;  ///< Whether it was stopped to take more machines in.
  bool has_restart_left = false;
};

/// Tells cause from consequence. Every machine that is given the same outcomes gets the same
/// report.
Report judge(std::vector<Outcome> machines, const Interruption& interruption = {});

/// Why a job that still runs makes no progress.
struct HangWarning {
  std::string text;
  std::string summary_key;  ///< The same whenever the job stalls in the same way.
};

HangWarning explain_stall(const std::vector<Outcome>& machines);

/// Gives `job` its verdict, from an answer about positions.
void add_verdict(JobStatus& job, const Answer& positions);

}  // namespace accel::render
