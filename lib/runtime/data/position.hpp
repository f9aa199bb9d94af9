// Tracks how far training has come in a loader's data, so that a resume continues exactly there.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <accel/state.hpp>

namespace accel::detail {

/// Records that a model has taken a training step. Each loader then takes the loop that got its
/// latest batch to be a training loop, rather than an evaluation.
void note_training();

/// Returns how many batches the program's current `for` loop over a sharded Loader has received, or
/// 0 outside such a loop. Ranks that train together must have the same number.
std::int64_t current_batch_number();

/// Infers a run's position in its data from the loops over one loader.
///
/// Besides training, programs peek at a batch, evaluate on the training data, or cap an epoch with
/// `break`. So if the position is saved in checkpoints, only loops that train move it. If a resumed
/// loop cannot do what the uninterrupted run would have done, that is an error.
class DataPosition {
 public:
  /// One loop over an epoch. `start` and `place` are positions in the epoch, which count what all
  /// ranks together have received.
  struct Loop {
    std::int64_t epoch;
    std::int64_t start = 0;
    std::int64_t place = 0;
    std::int64_t batches = 0;
    /// Where the current batch starts, until a step has trained on it.
    std::optional<std::int64_t> unused_from;
    bool resumed = false;
    bool trained = false;
    bool ended = false;
  };

  /// `prints_notices` should be true on one rank only.
  DataPosition(bool sharded, bool prints_notices)
      : sharded_(sharded), prints_notices_(prints_notices) {}

  std::int64_t current_epoch();
  std::int64_t next_epoch();

  /// Called when the program starts a `for` loop over an epoch; sets where in the epoch it starts.
  /// `loop` must not move in memory until `leave`.
  void begin(Loop& loop);
  /// Called when the loop's body has finished with its current batch.
  void finish_batch(Loop& loop);
  /// Called when the loop receives a batch, which ends at position `place`.
  void advance(Loop& loop, std::int64_t place);
  /// Called when the epoch has no more batches for the loop.
  void end(Loop& loop);
  /// Called when the loop is destroyed, whether it has ended or the program has broken out of it.
  void leave(Loop& loop) noexcept;

  void will_be_saved() { saved_ = true; }
  StateDict state();
  /// Loads a position from a checkpoint. `same_batches` is false if the global batch size has
  /// changed. The run then cannot match an uninterrupted one anyway, so it is not checked whether a
  /// `break` ends the resumed epoch at the same sample as it ended earlier ones.
  void load_state(const StateDict& state, bool same_batches);

 private:
  void attribute_steps() noexcept;
  void close(Loop& loop) noexcept;
  void follow(const Loop& loop) noexcept;

  const bool sharded_;
  const bool prints_notices_;
  std::int64_t epoch_ = 0;
  std::int64_t place_ = 0;
  /// If the program broke out of a training loop before training on its last batch, the position at
  /// which that batch starts. A resume delivers the batch again.
  std::optional<std::int64_t> unused_from_;
  /// True if the position was loaded, and no loop has continued from it yet.
  bool resuming_ = false;
  bool saved_ = false;   ///< True if Checkpoints tracks the position, or a state was loaded.
  bool trains_ = false;  ///< True if some loop has trained, in this run or before the resume.

  bool left_ = false;  ///< True if the program broke out of a training loop at this position.
  /// The position in an epoch at which the program last left its training loop with `break`, and
  /// went on to a later epoch.
  std::int64_t cap_ = 0;
  /// Whether to check that a `break` ends the resumed epoch at `cap_`, as it ended earlier epochs.
  /// True only after a resume in the middle of an epoch.
  bool checks_caps_ = false;
  /// The position from which a resume continued an epoch that the saved run had left with `break`.
  std::int64_t reentered_ = 0;
  /// True if the program broke out of a resumed loop, but not at `cap_`.
  bool left_resumed_ = false;

  std::optional<std::int64_t> spent_epoch_;  ///< An epoch that was resumed with no batches left.
  /// The error to throw if the run no longer matches the uninterrupted one.
  const char* problem_ = nullptr;

  /// The open loops. The loop that received a batch most recently is last.
  std::vector<Loop*> open_;
  std::uint64_t steps_seen_ = 0;
};

}  // namespace accel::detail
