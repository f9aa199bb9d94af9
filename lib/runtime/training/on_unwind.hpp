#pragma once

#include <exception>
#include <utility>

namespace accel::detail {

/// Runs an action if an exception leaves its scope for a handler. Unlike a catch that throws again,
/// it stays out of the way of one that nobody catches, which ends the rank at once and with the
/// stack of the throw.
template <typename Action>
class OnUnwind {
 public:
  explicit OnUnwind(Action action) : action_(std::move(action)) {}
  OnUnwind(const OnUnwind&) = delete;
  OnUnwind& operator=(const OnUnwind&) = delete;

  ~OnUnwind() {
    try {
      if (std::uncaught_exceptions() > before_) action_();
    } catch (const std::exception&) {
      return;  // The exception that is under way is the cause.
    }
  }

 private:
  Action action_;
  int before_ = std::uncaught_exceptions();
};

}  // namespace accel::detail
