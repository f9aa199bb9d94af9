// Who takes part in the next attempt: a pure function of who is there, the limits and the time.
#pragma once

#include <optional>
#include <span>
#include <vector>

namespace accel::rendezvous {

struct Limits {
  int min_machines = 1;
  int most = 1;
  double last_call = 0;  ///< How long more machines are waited for, once `least` are ready.
};

/// A launcher that is present.
struct Candidate {
  enum class State {
    arriving,  ///< It gets ready for the first time, which may take minutes.
    expected,  ///< It was ready before, and will be again or say why not.
    ready,
    unfit,  ///< It failed its health check.
  };

  State state = State::arriving;
  std::optional<int> seat;  ///< Its place in the last attempt.
  int wish = 0;             ///< The machine rank that the user gave it.
  bool suspect = false;     ///< Whether it has been the cause of failures twice running.
};

struct Moment {
  double now = 0;
  double enough_since = 0;  ///< When `least` were first ready.
  double fenced_until = 0;  ///< Until then, ranks may run on a machine that has been cut off.
  /// How many machines are known to be on their way. None at the start of a job that any may join.
  std::optional<int> absent = 0;
};

/// The chosen among `candidates`, which are listed as they arrived, in the order of their ranks.
/// Empty if the attempt cannot start yet.
std::vector<int> quorum(std::span<const Candidate> candidates, const Limits& limits,
                        const Moment& moment);

}  // namespace accel::rendezvous
