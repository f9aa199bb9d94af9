#include "process/heartbeat.hpp"

#include <atomic>
#include <cstdlib>

#include <accel/board.hpp>
#include <accel/contract.hpp>

#include "process/activity.hpp"

namespace accel::detail {
namespace {

// The shared memory through which this rank reports its progress to `accel launch`. It is never
// freed, because a signal handler may read it while the process exits.
contract::Board* board = nullptr;
int my_slot = 0;
std::atomic<std::uint64_t> last_step = 0;

}  // namespace

void open_board(int slot) {
  const char* path = std::getenv(contract::kBoard);
  if (auto opened = path ? contract::Board::open(path) : std::nullopt) {
    my_slot = slot;
    board = new contract::Board(std::move(*opened));
    post_progress();
  }
}

void post_step(std::uint64_t step) {
  last_step = step;
  post_progress();
}

void post_progress() {
  note_progress();
  if (board) board->post_step(my_slot, last_step);
}

void post_enter(std::string_view collective) {
  if (board) board->enter_collective(my_slot, collective);
}

void post_leave() {
  if (board) board->leave_collective(my_slot);
}

bool peer_has_failed() {
  return board && board->stop_reason() == contract::StopReason::peer_failed;
}

}  // namespace accel::detail
