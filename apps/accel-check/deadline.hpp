#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include <accel/contract.hpp>

namespace accel::check {

/// Watches one check for as long as it lives. Halfway to the deadline, ranks that still wait sign
/// in at the job's store, so those that have not done so by the deadline are the ones to blame.
class Deadline {
 public:
  /// `overdue` runs on another thread, and is told whom the job is waiting for.
  Deadline(const contract::Identity& identity, std::string check,
           std::chrono::duration<double> timeout,
           std::function<void(const std::string& finding)> overdue);
  ~Deadline();

 private:
  struct State;

  std::shared_ptr<State> state_;
  std::thread watcher_;
};

/// "rank 3", "ranks 1, 2", and so on.
std::string name_ranks(const std::vector<int>& ranks);

}  // namespace accel::check
