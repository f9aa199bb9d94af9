// The observer: a thread in each rank that tells `accel launch`, on request, whether the rank is
// making progress and what its stacks are.
#pragma once

#include <optional>

#include <accel/contract.hpp>

namespace accel::detail {

/// Connects to `accel launch`, and starts the thread that answers its requests. Call this once,
/// before connecting to the other ranks. If anything fails, the program runs on without the thread.
void start_observer(int slot, const std::optional<contract::Identity>& identity) noexcept;

}  // namespace accel::detail
