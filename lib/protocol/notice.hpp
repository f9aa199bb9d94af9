// What one launcher tells all other launchers while an attempt runs.
#pragma once

#include "protocol/shared/envelope.hpp"

namespace accel::protocol {

/// How long the ranks have made no progress, compared with --hang_warning and --hang_timeout.
enum class Idleness { moving, past_warning, past_timeout };

struct Notice {
  static constexpr auto kType = "notice";

  enum class Kind {
    failed,     ///< A rank of the sender has failed.
    lost_peer,  ///< A rank has failed, probably only because a rank elsewhere failed first.
    /// From a launcher to the coordinator: that machine's `idleness` has changed. From the
    /// coordinator to all: the `idleness` of the least idle machine, and so of the whole job, has
    /// changed.
    idle,
    signalled,  ///< The sender got the stop signal `signal`.
    // The kinds below come from the code in lib/rendezvous, which notices changes of membership.
    regroup,   ///< More machines have arrived, so the ranks must save a checkpoint and stop.
    departed,  ///< Another machine has left the job or is lost.
    cut_off,   ///< This machine has lost contact with the job, which may go on without it.
  };

  Kind kind = Kind::failed;
  int signal = 0;
  int launcher = -1;  ///< The sender's index in the attempt. The coordinator fills it in.
  Idleness idleness = Idleness::moving;

  bool is_valid() const {
    return idleness >= Idleness::moving && idleness <= Idleness::past_timeout;
  }

  ACCEL_FIELDS(Notice, kind, signal, launcher, idleness)
};

}  // namespace accel::protocol
