#include "data/position.hpp"

#include <atomic>
#include <mutex>
#include <stdexcept>

#include <ATen/ops/scalar_tensor.h>

#include "process/system.hpp"

namespace accel::detail {
namespace {

std::atomic<std::uint64_t> steps_taken = 0;

std::mutex in_hand_mutex;
/// Of all sharded loaders. The one that was given a batch last is last.
std::vector<const Position::Loop*> in_hand;

constexpr const char* kPassTookTheRest =
    "the first loop after resume() got only the rest of its epoch, and trained nothing; give such "
    "a pass over the data a loader of its own, or make it before resume()";
constexpr const char* kCapMissed =
    "this run caps its epochs by leaving the loop, and its resumed epoch did not end where the "
    "unbroken one would have; set LoaderOptions::max_batches in place of the break, and resume "
    "from the same checkpoint again";

}  // namespace

void note_training() { ++steps_taken; }

std::int64_t batch_in_hand() {
  const std::scoped_lock lock(in_hand_mutex);
  return in_hand.empty() ? 0 : in_hand.back()->batches;
}

void Position::close(Loop& loop) noexcept {
  std::erase(open_, &loop);
  const std::scoped_lock lock(in_hand_mutex);
  std::erase(in_hand, &loop);
}

/// Credits the steps since the last look to the loop whose batch they had.
void Position::observe() noexcept {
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

void Position::follow(const Loop& loop) noexcept {
  if (saved_ && trains_ && !loop.trained) return;
  epoch_ = loop.epoch + loop.ended;
  place_ = loop.ended ? 0 : loop.place;
  resuming_ = false;
  left_ = false;
  unused_from_.reset();
}

std::int64_t Position::current_epoch() {
  observe();
  return epoch_;
}

std::int64_t Position::next_epoch() {
  observe();
  const bool abandoned = place_ > 0 && !resuming_;
  return epoch_ + abandoned;
}

void Position::begin(Loop& loop) {
  observe();
  if (resuming_ && loop.epoch < epoch_) {
    throw std::logic_error(c10::str("the loader was resumed in epoch ", epoch_,
                                    ", but is asked for epoch ", loop.epoch,
                                    "; start the loop at loader.current_epoch()"));
  }
  loop.resumed = resuming_ && loop.epoch == epoch_;
  loop.place = loop.start = loop.resumed ? place_ : 0;
  if (!loop.resumed || !left_ || !checks_caps_) return;
  if (std::exchange(reentered_, place_) == place_ || !speaks_) return;
  notice(c10::str("the checkpoint was saved after a loop had left epoch ", epoch_, " early, and ",
                  "that epoch now goes on; to cap epochs, use LoaderOptions::max_batches"));
}

void Position::turn(Loop& loop) {
  observe();
  if (problem_) throw std::logic_error(problem_);
  loop.unused_from.reset();
  if (loop.batches > 0) follow(loop);
}

void Position::advance(Loop& loop, std::int64_t place) {
  if (checks_caps_ && loop.trained && loop.start > 0 && loop.place == cap_)
    throw std::logic_error(kCapMissed);
  close(loop);
  open_.push_back(&loop);
  loop.unused_from = std::exchange(loop.place, place);
  ++loop.batches;
  follow(loop);
  const std::scoped_lock lock(in_hand_mutex);
  if (sharded_) in_hand.push_back(&loop);
}

void Position::end(Loop& loop) {
  close(loop);
  loop.ended = true;
  if (trains_ && loop.start > 0 && !loop.trained) {
    if (loop.batches > 0) throw std::logic_error(kPassTookTheRest);
    // Nothing was left of the epoch. Only the next loop shows whether this one was meant to train.
    loop.trained = true;
    spent_epoch_ = loop.epoch;
  }
  follow(loop);
}

void Position::leave(Loop& loop) noexcept {
  observe();
  close(loop);
  if (loop.ended) return;
  if (!loop.trained) {
    // A peek leaves a resumed position as it found it.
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

StateDict Position::state() {
  observe();
  const auto number = [](std::int64_t value) { return at::scalar_tensor(value, at::kLong); };
  // A batch that a loop has been given, and has not yet trained on, must be given again.
  const auto unused_from =
      !open_.empty() && open_.back()->trained ? open_.back()->unused_from : unused_from_;
  return {{"epoch", number(epoch_)},
          {"consumed", number(unused_from.value_or(place_))},
          {"trains", number(trains_)},
          {"left", number(left_)},
          {"cap", number(cap_)}};
}

void Position::load_state(const StateDict& state, bool same_batches) {
  observe();
  // Format 1 has only the epoch and the place.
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
