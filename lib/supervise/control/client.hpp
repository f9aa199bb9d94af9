// A command's end of a job's control socket.
#pragma once

#include <optional>

#include "protocol/control.hpp"
#include "supervise/control/address.hpp"

namespace accel::supervise {

/// Waits a bounded time for the reply, whose texts it makes safe to print. Returns nothing if the
/// launcher has exited or does not answer.
std::optional<protocol::AskMachines::Reply> ask_launcher(const ControlAddress& address,
                                                         const protocol::AskMachines& request);

}  // namespace accel::supervise
