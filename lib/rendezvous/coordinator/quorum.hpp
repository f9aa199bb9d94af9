// Chooses the next attempt's launchers, as a pure function of who is present, the limits and time.
#pragma once

#include <optional>
#include <span>
#include <vector>

namespace accel::rendezvous {

struct Limits {
  int min_machines = 1;
  int max_machines = 1;
  double last_call = 0;  ///< The seconds to wait for more machines once `min_machines` are ready.
};

/// A launcher that is present, and may be chosen.
struct Candidate {
  enum class State {
    arriving,  ///< The launcher is getting ready for the first time, which may take minutes.
    expected,  ///< The launcher is waited for: it will soon be ready, or say why it is not.
    ready,
    unfit,  ///< The launcher has failed its health check.
  };

  State state = State::arriving;
  /// The launcher's index in the last attempt, if it took part. Under the static backend this is
  /// always its machine rank.
  std::optional<int> held_index;
  int requested_index = 0;  ///< The machine rank that the user gave the launcher.
  bool suspect = false;     ///< True if the launcher has caused two failures in a row.
};

/// What `quorum` needs to decide whether to wait longer. Times are seconds on the coordinator's
/// clock.
struct Timing {
  double now = 0;
  double enough_since = 0;  ///< When the number of ready launchers reached `min_machines`.
  double fenced_until = 0;  ///< Until this time, ranks may still run on a lost machine.
  /// How many machines are known to be on their way. It is empty if that is unknown, at the start
  /// of a job that any machine may join.
  std::optional<int> absent = 0;
};

/// Returns the positions in `candidates` of the chosen launchers, in the order of their ranks, or
/// an empty list if the attempt cannot start yet. `candidates` must be in order of arrival.
std::vector<int> quorum(std::span<const Candidate> candidates, const Limits& limits,
                        const Timing& timing);

}  // namespace accel::rendezvous
