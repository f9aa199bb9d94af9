#include "barrier.hpp"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <sstream>
#include <stdexcept>

namespace accel::shm {
namespace {

using namespace std::chrono_literals;
using Word = std::atomic<std::uint32_t>;

/// A spinning rank polls this many times, and then yields its core in case another rank needs it.
constexpr int kPolls = 32;
/// How long a rank spins before it sleeps: a few times the cost of sleeping and being woken.
constexpr auto kSpinTime = 200us;
/// A rank that dies wakes nobody, so a sleeping rank checks this often that the others are alive.
constexpr std::chrono::nanoseconds kLivenessInterval = 20ms;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// std::atomic::wait cannot be used here: it has no timeout, and does not work across processes.
void futex_wait(Word& word, std::uint32_t seen, std::chrono::nanoseconds under_a_second) {
  const timespec duration{0, under_a_second.count()};
  ::syscall(SYS_futex, &word, FUTEX_WAIT, seen, &duration);
}

void futex_wake(Word& word) { ::syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX); }

}  // namespace

/// Why the barrier broke: rank `witness` found that rank `culprit` had died or was late. The struct
/// fits in one atomic word, and all zeros means no fault.
struct alignas(8) Barrier::Fault {
  enum Kind : std::uint32_t { none, died, late };
  Kind kind;
  std::uint16_t culprit;
  std::uint16_t witness;
};

struct Barrier::Shared {
  /// How many times `wait` has been called, by all ranks together. It may wrap around.
  alignas(kLineBytes) Word arrivals;
  Word sleepers;
  alignas(kLineBytes) std::atomic<Fault> fault;

  static_assert(Word::is_always_lock_free && std::atomic<Fault>::is_always_lock_free);
};

/// How many times one rank has called `wait`. Other ranks read it only after a timeout, to name the
/// rank that has not arrived.
struct alignas(kLineBytes) Barrier::RankState {
  Word round;
};

std::size_t Barrier::bytes(int ranks) { return sizeof(Shared) + ranks * sizeof(RankState); }

Barrier::Barrier(const SharedMemory& segment, int rank, int ranks)
    : shared_(reinterpret_cast<Shared*>(segment.data())),
      rank_states_(reinterpret_cast<RankState*>(shared_ + 1)),
      liveness_(segment, rank),
      rank_(rank),
      ranks_(ranks) {}

void Barrier::wait(std::chrono::milliseconds timeout) {
  ++round_;
  // `arrivals` and `sleepers` both use sequential consistency, so no wake-up is lost: either the
  // last rank to arrive sees a sleeper, or the sleeper sees that arrival.
  const std::uint32_t arrivals = ++shared_->arrivals;
  rank_states_[rank_].round.store(round_, std::memory_order_relaxed);
  if (is_open(arrivals)) {
    if (shared_->sleepers > 0) futex_wake(shared_->arrivals);
    return;
  }
  const auto start = Clock::now();
  if (!spin(start + kSpinTime)) sleep(start, timeout);
}

bool Barrier::is_open(std::uint32_t arrivals) const {
  return static_cast<std::int32_t>(arrivals - round_ * ranks_) >= 0;
}

bool Barrier::spin(Clock::time_point until) const {
  do {
    for (int poll = 0; poll < kPolls; ++poll) {
      if (is_open(shared_->arrivals)) return true;
      relax();
    }
    ::sched_yield();
  } while (Clock::now() < until);
  return false;
}

void Barrier::sleep(Clock::time_point start, std::chrono::milliseconds timeout) {
  const auto blame = [&](Fault::Kind kind, std::optional<int> peer) {
    // Record no fault if all ranks have arrived by now: `peer` may have passed the barrier and then
    // exited normally.
    if (!peer || is_open(shared_->arrivals)) return;
    record({kind, static_cast<std::uint16_t>(*peer), static_cast<std::uint16_t>(rank_)});
  };
  while (true) {
    ++shared_->sleepers;
    const std::uint32_t arrivals = shared_->arrivals;
    if (!is_open(arrivals)) futex_wait(shared_->arrivals, arrivals, kLivenessInterval);
    --shared_->sleepers;
    if (is_open(shared_->arrivals)) return;

    blame(Fault::died, dead_peer());
    // Compare in milliseconds, because the longest timeout would overflow in nanoseconds.
    if (std::chrono::floor<std::chrono::milliseconds>(Clock::now() - start) >= timeout) {
      blame(Fault::late, late_peer());
    }
    check();
  }
}

std::optional<int> Barrier::dead_peer() const {
  for (int peer = 0; peer < ranks_; ++peer) {
    if (peer != rank_ && !liveness_.is_alive(peer)) return peer;
  }
  return std::nullopt;
}

std::optional<int> Barrier::late_peer() const {
  for (int peer = 0; peer < ranks_; ++peer) {
    if (rank_states_[peer].round.load(std::memory_order_relaxed) != round_) return peer;
  }
  return std::nullopt;
}

void Barrier::record(const Fault& fault) {
  Fault first{};
  if (shared_->fault.compare_exchange_strong(first, fault)) futex_wake(shared_->arrivals);
}

void Barrier::check() const {
  const Fault fault = shared_->fault;
  if (fault.kind == Fault::none) return;

  std::ostringstream message;
  message << "rank " << rank_;
  if (fault.kind == Fault::died) {
    message << " lost its connection to rank " << fault.culprit
            << ", which left before an all-reduce was done";
  } else if (fault.witness == rank_) {
    message << " timed out waiting for rank " << fault.culprit
            << " in an all-reduce; every rank must call the same collectives in the same order";
  } else {
    message << " lost its connection to rank " << fault.witness
            << ", which timed out waiting for rank " << fault.culprit << " in an all-reduce";
  }
  throw std::runtime_error(message.str());
}

}  // namespace accel::shm
