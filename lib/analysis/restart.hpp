// The restart policy: the one place that decides whether another attempt follows, and how soon.
#pragma once

#include <string>

#include "analysis/repeated_work.hpp"

namespace accel::analysis {

/// How an attempt or a job ended. These are the values of "result" in report.json.
enum class Result {
  succeeded,
  failed,
  hung,
  stopped,      ///< A stop signal ended it.
  not_started,  ///< A rank's program could not be executed.
  regrouped,    ///< accel stopped it, so that machines that had arrived could join.
};

NLOHMANN_JSON_SERIALIZE_ENUM(Result, {{Result::failed, "failed"},
                                      {Result::succeeded, "succeeded"},
                                      {Result::hung, "hung"},
                                      {Result::stopped, "stopped"},
                                      {Result::not_started, "not_started"},
                                      {Result::regrouped, "regrouped"}})

/// The facts about an attempt (one run of all ranks) that do not come from the ranks, but are
/// needed to judge it and to decide on a restart.
struct AttemptContext {
  int attempt = 0;   ///< The attempt's number, from 0.
  int restarts = 0;  ///< How many restarts the job had used before this attempt.
  int max_restarts = 0;
  std::string lost;  ///< The machines that were lost during the attempt: "machine 2 (node-c)".
  bool regrouped = false;  ///< True if the ranks were stopped so that more machines could join.
  bool may_leave = false;  ///< True if a stop signal takes only its own machine out of the job.
  /// The streak after the previous attempt. It is empty if hopeless restarts are to go on.
  std::optional<FailureStreak> streak;

  ACCEL_FIELDS(AttemptContext, attempt, restarts, max_restarts, lost, regrouped, may_leave, streak)
};

/// Which of an attempt's launchers got a stop signal.
enum class Signalled { none, some, all };

struct RestartDecision {
  bool goes_on = false;  ///< True if another attempt follows.
  int restarts = 0;      ///< How many restarts the job has used, counting the one that follows.
  /// True if another attempt would have followed, had --max_restarts allowed it.
  bool out_of_restarts = false;
  /// True if restarts are left, but `streak` shows that they would be of no use.
  bool gives_up = false;
  FailureStreak streak;

  ACCEL_FIELDS(RestartDecision, goes_on, restarts, out_of_restarts, gives_up, streak)
};

/// Decides whether the ranks are started again after ending with `result`. A lost machine counts as
/// `Result::failed`. Stopping to let new machines join does not count against --max_restarts.
/// `streak` includes the attempt that has just ended.
RestartDecision decide_restart(Result result, const AttemptContext& context,
                               Signalled signalled = Signalled::none,
                               const FailureStreak& streak = {});

/// Slows down a job whose attempts keep failing soon after they start.
class RestartBackoff {
 public:
  /// Returns the seconds to wait before restarting an attempt that ran for `attempt_seconds`.
  /// `furthest_step` is the furthest that the job has come. An attempt that raised it was useful.
  double next_delay(double attempt_seconds, std::int64_t furthest_step = 0);

 private:
  int quick_failures_ = 0;  ///< How many of the latest attempts in a row failed quickly.
  std::int64_t furthest_step_ = 0;
};

}  // namespace accel::analysis
