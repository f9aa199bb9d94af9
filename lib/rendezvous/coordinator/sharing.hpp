// Shares out a machine's devices when a scheduler starts several launchers on that machine.
//
// Each of those launchers may see all of the machine's devices, or any subset of them.
#pragma once

#include <string>
#include <vector>

#include "rendezvous/protocol_names.hpp"

namespace accel::rendezvous {

/// Says that a machine has fewer devices than ranks.
struct Shortage {
  std::string text;  ///< The message for the user. It is empty if each rank has its own device.
  /// True if the job must not start. If false, the user may want the ranks to share, or different
  /// devices may only look the same.
  bool fatal = false;
};

/// Fills in `devices` and `machine_devices` of each assignment. Where possible, local rank N gets
/// the Nth device that its launcher sees.
Shortage share_devices(const std::vector<Join>& all, std::vector<Assignment>& assignments);

}  // namespace accel::rendezvous
