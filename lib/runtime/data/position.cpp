#include "data/position.hpp"

#include <atomic>
#include <mutex>
#include <stdexcept>

#include <ATen/ops/scalar_tensor.h>

#include "process/system.hpp"

namespace accel::detail {
namespace {

std::atomic<std::uint64_t> steps_taken = 0;

std::mutex sharded_loops_mutex;
/// The running `for` loops over all Loaders that divide their data between the ranks. The loop that
/// received a batch most recently is last.
std::vector<const DataPosition::Loop*> sharded_loops;

constexpr const char* kPassTookTheRest =
    "the first loop after resume() got only the rest of its epoch, and trained nothing; give such "
    "a pass over the data a loader of its own, or make it before resume()";
constexpr const char* kCapMissed =
    "this run caps its epochs by leaving the loop, and its resumed epoch did not end where the "
    "unbroken one would have; set LoaderOptions::max_batches in place of the break, and resume "
    "from the same checkpoint again";

}  // namespace

void note_training() { ++steps_taken; }

std::int64_t current_batch_number() {
  const std::scoped_lock lock(sharded_loops_mutex);
  return sharded_loops.empty() ? 0 : sharded_loops.back()->batches;
}

void DataPosition::close(Loop& loop) noexcept {
  std::erase(open_, &loop);
  const std::scoped_lock lock(sharded_loops_mutex);
  std::erase(sharded_loops, &loop);
}

/// Checks whether a model has taken steps since the last call. If so, marks the loop that received
/// the latest batch as a training loop.
void DataPosition::attribute_steps() noexcept {
  const std::uint64_t steps = steps_taken;
  if (std::exchange(steps_seen_, steps) == steps || open_.empty()) return;
  Loop& loop = *open_.back();
  loop.unused_from.reset();
  if (loop.ended || std::exchange(loop.trained, true)) return;
  if (left_ && !loop.resumed && loop.epoch > epoch_) {
    cap_ = place_;
    if (left_resumed_ || cap_ == reentered_) problem_ = kCapMissed;
  }
  if (std::exchange(spent_epoch_, std::nullopt) == loop.epoch) problem_ = kPassTookTheRest;
  trains_ = true;
  follow(loop);
}

/// Sets the loader's position (`epoch_`, `place_`) to where `loop` is. If the position goes into
/// checkpoints and another loop has trained, a loop that has not, such as an evaluation, is
/// ignored.
void DataPosition::follow(const Loop& loop) noexcept {
  if (saved_ && trains_ && !loop.trained) return;
  epoch_ = loop.epoch + loop.ended;
  place_ = loop.ended ? 0 : loop.place;
  resuming_ = false;
  left_ = false;
  unused_from_.reset();
}

std::int64_t DataPosition::current_epoch() {
  attribute_steps();
  return epoch_;
}

std::int64_t DataPosition::next_epoch() {
  attribute_steps();
  const bool abandoned = place_ > 0 && !resuming_;
  return epoch_ + abandoned;
}

void DataPosition::begin(Loop& loop) {
  attribute_steps();
  if (resuming_ && loop.epoch < epoch_) {
    throw std::logic_error(c10::str("the loader was resumed in epoch ", epoch_,
                                    ", but is asked for epoch ", loop.epoch,
                                    "; start the loop at loader.current_epoch()"));
  }
  loop.resumed = resuming_ && loop.epoch == epoch_;
  loop.place = loop.start = loop.resumed ? place_ : 0;
  if (!loop.resumed || !left_ || !checks_caps_) return;
  if (std::exchange(reentered_, place_) == place_ || !prints_notices_) return;
  notice(c10::str("the checkpoint was saved after a loop had left epoch ", epoch_, " early, and ",
                  "that epoch now goes on; to cap epochs, use LoaderOptions::max_batches"));
}

void DataPosition::finish_batch(Loop& loop) {
  attribute_steps();
  if (problem_) throw std::logic_error(problem_);
  loop.unused_from.reset();
  if (loop.batches > 0) follow(loop);
}

void DataPosition::advance(Loop& loop, std::int64_t place) {
  if (checks_caps_ && loop.trained && loop.start > 0 && loop.place == cap_)
    throw std::logic_error(kCapMissed);
  close(loop);
  open_.push_back(&loop);
  loop.unused_from = std::exchange(loop.place, place);
  ++loop.batches;
  follow(loop);
  const std::scoped_lock lock(sharded_loops_mutex);
  if (sharded_) sharded_loops.push_back(&loop);
}

void DataPosition::end(Loop& loop) {
  close(loop);
  loop.ended = true;
  if (trains_ && loop.start > 0 && !loop.trained) {
    if (loop.batches > 0) throw std::logic_error(kPassTookTheRest);
    // The run resumed at the very end of an epoch, so this loop got no batch to train on. Assume
    // that it is the training loop; `attribute_steps` flags an error if a later loop trains in this
    // epoch.
    loop.trained = true;
    spent_epoch_ = loop.epoch;
  }
  follow(loop);
}

void DataPosition::leave(Loop& loop) noexcept {
  attribute_steps();
  close(loop);
  if (loop.ended) return;
  if (!loop.trained) {
    // If the program only looked at the first batch after a resume, without training on it, move
    // the position back, so that the training loop gets that batch too.
    if (!loop.resumed || loop.batches > 1 || epoch_ != loop.epoch || place_ != loop.place) return;
    place_ = loop.start;
    resuming_ = true;
  } else if (epoch_ != loop.epoch || place_ != loop.place || std::uncaught_exceptions() > 0) {
    return;
  } else if (saved_ && loop.place == cap_) {
    loop.ended = true;
    follow(loop);
  } else {
    left_ = true;
    unused_from_ = loop.unused_from;
    left_resumed_ = checks_caps_ && loop.start > 0;
  }
}

StateDict DataPosition::state() {
  attribute_steps();
  const auto number = [](std::int64_t value) { return at::scalar_tensor(value, at::kLong); };
  // If a loop has received a batch but not yet trained on it, a resume must deliver it again.
  const auto unused_from =
      !open_.empty() && open_.back()->trained ? open_.back()->unused_from : unused_from_;
  return {{"epoch", number(epoch_)},
          {"consumed", number(unused_from.value_or(place_))},
          {"trains", number(trains_)},
          {"left", number(left_)},
          {"cap", number(cap_)}};
}

void DataPosition::load_state(const StateDict& state, bool same_batches) {
  attribute_steps();
  // Old checkpoints (format 1) have only "epoch" and "consumed", so a missing key counts as 0.
  const auto number = [&](const char* key) {
    return state.contains(key) ? state.at(key).item<std::int64_t>() : 0;
  };
  epoch_ = number("epoch");
  place_ = number("consumed");
  trains_ = number("trains");
  left_ = number("left");
  cap_ = same_batches ? number("cap") : 0;
  checks_caps_ = same_batches && place_ > 0;
  resuming_ = saved_ = true;
  left_resumed_ = false;
  spent_epoch_.reset();
  unused_from_.reset();
  problem_ = nullptr;
  reentered_ = 0;
}

}  // namespace accel::detail
