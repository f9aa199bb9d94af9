// Has the ranks of all machines agree on a point at which to save, without a collective.
#pragma once

#include <functional>
#include <string>

#include "protocol/control.hpp"

namespace accel::supervise {

/// Gives a request of protocol/control.hpp to some of the job's machines, and passes their replies
/// to the callback.
using AskMachines = std::function<void(const protocol::Envelope& request, double timeout,
                                       const protocol::OnMachineReplies&)>;

/// Holds every rank at its next save point, and then tells all to save after the furthest point
/// that any has passed. If a rank does not answer, or is not training, all are told that there is
/// no agreement. Several agreements may be under way at once.
void agree_on_save(const AskMachines& ask_all, int world_size, const std::string& reason);

}  // namespace accel::supervise
