#pragma once

#include "base/message.hpp"

namespace accel::rendezvous {

/// How long ranks have made no progress, against --hang_warning and --hang_timeout.
enum class Idleness { moving, past_warning, past_timeout };

/// What one launcher tells all others during an attempt.
struct Notice {
  enum class Kind {
    failed,     ///< A rank failed.
    lost_peer,  ///< A rank failed in a way that looks like the consequence of another's failure.
    idle,       ///< As sent, its own idleness has changed. As received, the least of all has.
    signalled,  ///< It was told to stop.
    // These come from the rendezvous itself.
    regroup,   ///< The ranks are to save and stop, since more machines have come.
    departed,  ///< A machine has gone.
    cut_off,   ///< This one has, and the job may go on without it.
  };

  Kind kind = Kind::failed;
  int signal = 0;
  int launcher = -1;  ///< Filled in on the way.
  Idleness idleness = Idleness::moving;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Notice, kind, signal, launcher, idleness)
};

}  // namespace accel::rendezvous
