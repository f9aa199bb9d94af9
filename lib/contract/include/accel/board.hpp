// Shared memory between the supervisor and the workers of one machine.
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

/// Why workers are being stopped. It is posted before the signal is sent.
enum class StopReason : std::uint32_t {
  none,
  requested,    ///< By a user or a scheduler: ranks may save first.
  peer_failed,  ///< The group is broken: ranks leave at once.
};

/// A worker's last heartbeat.
struct Progress {
  std::uint64_t beats = 0;        ///< Grows with every event below; 0 if the worker posts none.
  std::uint64_t step = 0;         ///< Optimizer updates so far.
  std::uint64_t collectives = 0;  ///< Collectives entered so far.
  std::string collective;         ///< The one that it is in now, if any.
};

/// Workers post their progress here and read why they are stopped. Posting is a few stores to
/// memory, so it wakes nobody. The memory is anonymous and vanishes with its last user.
class Board {
 public:
  /// For the supervisor. Throws std::system_error.
  static Board create(int slots);
  /// For a worker, with the value of kBoard. None if that is out of reach, as from a container.
  static std::optional<Board> open(const std::string& path);

  Board(Board&& other) noexcept;
  Board& operator=(Board&& other) noexcept;
  ~Board();

  /// What `open` takes.
  std::string path() const;

  void set_stop_reason(StopReason reason);
  StopReason stop_reason() const;  ///< Safe in a signal handler.

  // A slot that the board does not have is ignored.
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
