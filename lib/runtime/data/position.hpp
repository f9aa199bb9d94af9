#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <accel/state.hpp>

namespace accel::detail {

/// A model has taken a step, with the batch that some loader gave last.
void note_training();

/// The number of the batch that an open loop over a sharded loader gave last; 0 if there is none.
/// Ranks that train together have the same.
std::int64_t batch_in_hand();

/// Where a run is in its data, as the loops over a loader show it.
///
/// Programs also peek at a batch, evaluate on the training data, and cap an epoch with `break`. So
/// where the position is saved, only loops that train move it, and a resumed loop that cannot do
/// what the unbroken one did is an error.
class Position {
 public:
  /// One loop over an epoch. Places count what all ranks together have been given.
  struct Loop {
    std::int64_t epoch;
    std::int64_t start = 0;
    std::int64_t place = 0;
    std::int64_t batches = 0;
    std::optional<std::int64_t> unused_from;  ///< The start of a batch that awaits its step.
    bool resumed = false;
    bool trained = false;
    bool ended = false;
  };

  /// Only one rank `speaks` to the user.
  Position(bool sharded, bool speaks) : sharded_(sharded), speaks_(speaks) {}

  std::int64_t current_epoch();
  std::int64_t next_epoch();

  /// Sets where the loop starts. It must stay where it is in memory until `leave`.
  void begin(Loop& loop);
  /// The loop's body has had the last batch that it was given.
  void turn(Loop& loop);
  /// The loop is given the batch that ends at `place`.
  void advance(Loop& loop, std::int64_t place);
  void end(Loop& loop);
  void leave(Loop& loop) noexcept;

  void will_be_saved() { saved_ = true; }
  StateDict state();
  /// With other batches than were saved, no run is like the unbroken one, and caps say nothing.
  void load_state(const StateDict& state, bool same_batches);

 private:
  void observe() noexcept;
  void close(Loop& loop) noexcept;
  void follow(const Loop& loop) noexcept;

  const bool sharded_;
  const bool speaks_;
  std::int64_t epoch_ = 0;
  std::int64_t place_ = 0;
  /// Where a loop that trains was given a batch, and was then left without a step on it.
  std::optional<std::int64_t> unused_from_;
  bool resuming_ = false;  ///< The position comes from a checkpoint, and is still to be used.
  bool saved_ = false;     ///< By Checkpoints, or by whoever loaded a state.
  bool trains_ = false;    ///< Some loop has trained, now or before the resume.

  bool left_ = false;           ///< A loop that trained was left at this position.
  std::int64_t cap_ = 0;        ///< Where one was last left, for a later epoch.
  bool checks_caps_ = false;    ///< Only after a resume in the middle of an epoch.
  std::int64_t reentered_ = 0;  ///< Where a resume went on with a loop that had been left.
  bool left_resumed_ = false;   ///< A resumed loop was left, and not at the cap.

  std::optional<std::int64_t> spent_epoch_;  ///< It was resumed with no batch left.
  const char* problem_ = nullptr;            ///< Why the run is no longer like the unbroken one.

  std::vector<Loop*> open_;  ///< The one that was given a batch last is last.
  std::uint64_t steps_seen_ = 0;
};

}  // namespace accel::detail
