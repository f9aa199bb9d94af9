// The observer: a thread in each rank that answers the supervisor's requests.
#pragma once

#include <optional>

#include <accel/contract.hpp>

namespace accel::detail {

/// Connects to the supervisor and starts the observer thread. Call this once, before joining the
/// other ranks. If anything fails, the program runs on without an observer.
void start_observer(int slot, const std::optional<contract::Identity>& identity) noexcept;

}  // namespace accel::detail
