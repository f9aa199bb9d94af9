// Posts this rank's progress on the Board, the shared memory that the launcher reads.
#pragma once

#include <cstdint>
#include <string_view>

namespace accel::detail {

/// Maps the shared memory in which `accel launch` reads each rank's progress; `slot` is the index
/// of this rank's entry. Without `accel launch` there is none, and the functions below write
/// nothing.
void open_board(int slot);

/// Tells `accel launch` that the rank has finished training step number `step`.
void post_step(std::uint64_t step);
/// Tells `accel launch` that the rank has made progress within a step, such as loading a batch.
void post_progress();
/// Tells `accel launch` that the rank enters a collective; `post_leave` says that it has ended.
void post_enter(std::string_view collective);
void post_leave();

/// True if the launcher is stopping the job because another rank failed. Safe in a signal handler.
bool peer_has_failed();

}  // namespace accel::detail
