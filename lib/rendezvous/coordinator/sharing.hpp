// Where a scheduler starts several launchers on a machine, each may see any of its devices.
#pragma once

#include <string>
#include <vector>

#include "rendezvous/messages.hpp"

namespace accel::rendezvous {

struct Shortage {
  std::string text;    ///< Empty if every rank has a device of its own.
  bool fatal = false;  ///< Otherwise it may be meant, or the devices may only look alike.
};

/// Fills in the `devices` of each place. A rank keeps the one at its local rank's number if it can.
Shortage share_devices(const std::vector<Hello>& all, std::vector<Place>& places);

}  // namespace accel::rendezvous
