#include "deadline.hpp"

#include <condition_variable>
#include <mutex>
#include <numeric>

#include <torch/csrc/distributed/c10d/TCPStore.hpp>

namespace accel::check {

using namespace std::chrono_literals;

/// Shared with the thread that calls the roll, which may be stuck for good on a store that is.
struct Deadline::State {
  /// False if the check ends first.
  bool outlasts(std::chrono::duration<double> time) {
    std::unique_lock lock(mutex);
    return !ended.wait_for(lock, time, [this] { return done; });
  }

  void find(std::string text) {
    const std::scoped_lock lock(mutex);
    finding = std::move(text);
  }

  void call_roll(const contract::Identity& self, const std::string& check) {
    if (self.rank != 0) {
      find(c10::str("rank 0 does not answer at ", self.master_addr, ':', self.master_port));
    }
    const auto key = [&](int rank) {
      return c10::str("accel-check/", self.attempt, "/waiting/", check, '/', rank);
    };
    c10d::TCPStore store(self.master_addr, {.port = static_cast<std::uint16_t>(self.master_port),
                                            .waitWorkers = false});
    store.set(key(self.rank), std::vector<std::uint8_t>{});
    std::vector<int> absent(self.world_size);
    std::iota(absent.begin(), absent.end(), 0);
    while (!absent.empty() && outlasts(50ms)) {
      std::erase_if(absent, [&](int rank) { return store.check({key(rank)}); });
      find(absent.empty() ? "every rank is waiting" : "no answer from " + name_ranks(absent));
    }
  }

  std::mutex mutex;
  std::condition_variable ended;
  bool done = false;
  std::string finding;
};

Deadline::Deadline(const contract::Identity& identity, std::string check,
                   std::chrono::duration<double> timeout,
                   std::function<void(const std::string&)> overdue)
    : state_(std::make_shared<State>()) {
  state_->finding = c10::str("rank ", identity.rank, " is stuck in it");
  const auto call_roll = [state = state_, identity, check = std::move(check)] {
    try {
      state->call_roll(identity, check);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the last finding stands.
    }
  };
  watcher_ = std::thread([this, call_roll, timeout, overdue = std::move(overdue),
                          has_store = identity.master_port != 0] {
    if (!state_->outlasts(timeout / 2)) return;
    if (has_store) std::thread(call_roll).detach();
    if (!state_->outlasts(timeout / 2)) return;
    const std::scoped_lock lock(state_->mutex);
    overdue(state_->finding);
  });
}

Deadline::~Deadline() {
  {
    const std::scoped_lock lock(state_->mutex);
    state_->done = true;
  }
  state_->ended.notify_all();
  watcher_.join();
}

std::string name_ranks(const std::vector<int>& ranks) {
  const std::size_t shown = std::min<std::size_t>(ranks.size(), 8);
  std::string text = ranks.size() > 1 ? "ranks " : "rank ";
  for (std::size_t i = 0; i < shown; ++i) text += c10::str(i > 0 ? ", " : "", ranks[i]);
  return shown < ranks.size() ? c10::str(text, " and ", ranks.size() - shown, " more") : text;
}

}  // namespace accel::check
