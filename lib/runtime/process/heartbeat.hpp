// This worker's side of the launcher's Board. With no board, all of it does nothing.
#pragma once

#include <cstdint>
#include <string_view>

namespace accel::detail {

void open_board(int slot);

void post_step(std::uint64_t step);
/// Progress within a step, such as a new batch.
void post_progress();
void post_enter(std::string_view collective);
void post_leave();

/// Safe in a signal handler.
bool peer_has_failed();

}  // namespace accel::detail
