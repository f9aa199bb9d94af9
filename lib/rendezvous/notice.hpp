#pragma once

#include "base/message.hpp"

namespace accel::rendezvous {

/// What one launcher tells all others during an attempt.
struct Notice {
  enum class Kind {
    failed,     ///< A rank failed.
    lost_peer,  ///< A rank failed in a way that looks like the consequence of another's failure.
    stalled,    ///< Its ranks have made no progress for the hang timeout.
    moving,     ///< They do again.
    signalled,  ///< It was told to stop.
  };

  Kind kind = Kind::failed;
  int signal = 0;
  int launcher = 0;  ///< Filled in on the way.

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Notice, kind, signal, launcher)
};

}  // namespace accel::rendezvous
