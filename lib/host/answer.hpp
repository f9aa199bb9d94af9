// Waiting for what a child process has to say, when it may never say it.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "base/os/fd.hpp"

namespace accel::host {

using Deadline = std::chrono::steady_clock::time_point;

Deadline deadline_in(double seconds);

/// All that is written to `pipe` until it is closed. None if that is too late, or far too much.
std::optional<std::string> read_answer(const Fd& pipe, Deadline deadline);

}  // namespace accel::host
