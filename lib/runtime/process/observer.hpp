#pragma once

#include <optional>

#include <accel/contract.hpp>

namespace accel::detail {

/// Connects to the supervisor, and from then on answers its requests on a thread of its own. Call
/// it once, before the ranks meet. If anything fails, the program runs on unobserved.
void start_observer(int slot, const std::optional<contract::Identity>& identity) noexcept;

}  // namespace accel::detail
