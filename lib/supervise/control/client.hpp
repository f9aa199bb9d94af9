// Lets a command such as `accel status` send a request to a running job's control socket.
#pragma once

#include <optional>

#include "protocol/control.hpp"
#include "supervise/control/address.hpp"

namespace accel::supervise {

/// Sends `request` to the accel at `address`, waits a bounded time for the reply, and makes its
/// texts safe to print. Returns nothing if that accel has exited or does not answer.
std::optional<protocol::AskMachines::Reply> ask_launcher(const ControlAddress& address,
                                                         const protocol::AskMachines& request);

}  // namespace accel::supervise
