#include "process/postponed.hpp"

#include <cstdlib>
#include <mutex>
#include <utility>
#include <vector>

namespace accel::detail {
namespace {

struct Actions {
  std::mutex mutex;
  std::vector<std::function<void(bool)>> list;
};

/// The list is never destroyed, because a static object's destructor may still add to it.
Actions& actions() {
  static auto* const all = new Actions;
  return *all;
}

void run(bool succeeds) {
  std::unique_lock lock(actions().mutex);
  const auto due = std::exchange(actions().list, {});
  lock.unlock();
  for (const auto& action : due) action(succeeds);
}

}  // namespace

void postpone(std::function<void(bool)> action) {
  const std::scoped_lock lock(actions().mutex);
  actions().list.push_back(std::move(action));
  // Exit handlers run in reverse order of registration. Registering one here runs the action before
  // the libraries that the program has used so far are torn down.
  on_exit([](int code, void*) { run(code == 0); }, nullptr);
}

void run_postponed() { run(true); }

}  // namespace accel::detail
