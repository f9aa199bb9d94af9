// A scope guard that runs only while an exception unwinds the stack.
#pragma once

#include <exception>
#include <utility>

namespace accel::detail {

/// Runs an action if an exception leaves the scope on its way to a handler.
///
/// Catching and rethrowing would also intercept an exception that the program never catches. With
/// this guard, such an exception still ends the rank at once, with the stack of the throw.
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
      return;  // Drop this error: the exception that is already unwinding is the real cause.
    }
  }

 private:
  Action action_;
  int before_ = std::uncaught_exceptions();
};

}  // namespace accel::detail
