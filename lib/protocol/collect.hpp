// Waits for the replies to several requests that were sent at the same time.
#pragma once

#include <functional>
#include <memory>
#include <vector>

namespace accel::protocol {

/// Returns a function to be called once for each index below `count`, with that index and its
/// value. After the last call, or at once if `count` is 0, `then` gets all values in order.
template <typename Value>
auto collect(std::size_t count, std::function<void(std::vector<Value>)> then) {
  struct State {
    std::vector<Value> values;
    std::size_t missing;
    std::function<void(std::vector<Value>)> then;
  };
  if (count == 0) then({});
  const auto state = std::make_shared<State>(std::vector<Value>(count), count, std::move(then));
  return [state](std::size_t index, Value value) {
    state->values.at(index) = std::move(value);
    if (--state->missing == 0) state->then(std::move(state->values));
  };
}

}  // namespace accel::protocol
