#pragma once

#include <optional>

#include "base/os/fd.hpp"

namespace accel {

/// A TCP port that is bound but not listening. The kernel gives it to nobody else, while rank 0 can
/// still host the workers' store on it.
struct ReservedPort {
  Fd socket;
  int number = 0;
};

/// Reserves `number`, or any free port for 0. None if it is in use, or reserved by another job.
std::optional<ReservedPort> reserve_port(int number);

}  // namespace accel
