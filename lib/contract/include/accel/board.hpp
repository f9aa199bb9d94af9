// Shared memory through which the workers of one machine report progress to the supervisor.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace accel {
class SharedMemory;
}

namespace accel::contract {

/// Why the workers are being stopped. The supervisor stores the reason before it sends the signal.
enum class StopReason : std::uint32_t {
  none,
  requested,    ///< A user or a scheduler asked for the stop, so ranks may save first.
  peer_failed,  ///< Another rank failed and collectives cannot finish, so ranks exit at once.
};

/// The progress that a worker last posted in the shared memory.
struct Progress {
  /// Counts the worker's steps and collective entries and exits; 0 if it has posted none.
  std::uint64_t beats = 0;
  std::uint64_t step = 0;         ///< Optimizer updates so far.
  std::uint64_t collectives = 0;  ///< Collectives entered so far.
  std::string collective;  ///< The name of the collective that the worker is in now; empty if none.
};

/// Memory shared between the supervisor and one machine's workers. Workers post their progress in
/// it, and read from it why they are being stopped. Posting only writes to memory, so it wakes no
/// other process. The memory is anonymous, and is freed when its last user exits.
class Board {
 public:
  /// Creates a board with one slot for each local worker. For the supervisor. Throws
  /// std::system_error.
  static Board create(int slots);
  /// Opens the supervisor's board from a worker; `path` is the value of the variable kBoard.
  /// Returns nullopt if the board cannot be reached, for example from a container.
  static std::optional<Board> open(const std::string& path);

  Board(Board&& other) noexcept;
  Board& operator=(Board&& other) noexcept;
  ~Board();

  /// Returns the path that workers pass to `open`.
  std::string path() const;

  void set_stop_reason(StopReason reason);
  StopReason stop_reason() const;  ///< Safe to call in a signal handler.

  // `slot` is a worker's index on this machine. The methods below ignore one that is out of range.
  void post_step(int slot, std::uint64_t step);
  void enter_collective(int slot, std::string_view name);
  void leave_collective(int slot);
  Progress progress(int slot) const;

 private:
  struct Header;
  struct Slot;

  explicit Board(std::unique_ptr<SharedMemory> memory);
  Header& header() const;
  Slot* find(int slot) const;

  std::unique_ptr<SharedMemory> memory_;
};

}  // namespace accel::contract
