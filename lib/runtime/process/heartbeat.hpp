// Posts this rank's progress on the Board, the shared memory that the launcher reads.
#pragma once

#include <cstdint>
#include <string_view>

namespace accel::detail {

/// Opens the Board, on which this rank writes to `slot`. Without a launcher there is no Board, and
/// the functions below post nothing.
void open_board(int slot);

/// Posts that the rank has finished training step number `step`.
void post_step(std::uint64_t step);
/// Posts that the rank has made progress within a step, such as loading a batch.
void post_progress();
/// Posts that the rank enters a collective; `post_leave` posts that the collective has ended.
void post_enter(std::string_view collective);
void post_leave();

/// True if the launcher is stopping the job because another rank failed. Safe in a signal handler.
bool peer_has_failed();

}  // namespace accel::detail
