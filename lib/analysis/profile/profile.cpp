#include "analysis/profile/profile.hpp"

#include <algorithm>

namespace accel::analysis {
namespace {

/// True for a time or a duration from another process that cannot make a sum or a difference
/// overflow.
bool is_plausible(Nanoseconds time) { return time >= 0 && time < (Nanoseconds{1} << 62); }

void add_operators(RankProfile& rank, const protocol::OperatorBatch& batch) {
  rank.recording = batch.status;
  rank.kinds.insert(rank.kinds.end(), batch.kinds.begin(), batch.kinds.end());
  for (const auto& event : batch.events) {
    if (std::ranges::all_of(event, is_plausible) && event[0] < std::ssize(rank.kinds))
      rank.events.push_back(event);
  }
}

}  // namespace

void ClockOffset::add(Nanoseconds sent, Nanoseconds machine, Nanoseconds received) {
  at_least_ = std::max(at_least_, machine - received);
  at_most_ = std::min(at_most_, machine - sent);
}

Nanoseconds ClockOffset::value() const {
  return at_least_ > 0 ? at_least_ : std::min<Nanoseconds>(at_most_, 0);
}

bool is_worker_loop(const Frame& frame) { return frame.function == "_worker_loop"; }

void Profile::add(const protocol::MachineProfile& reply, Nanoseconds sent, Nanoseconds received) {
  for (const int number : reply.ranks) {
    const auto found = ranks_.find(number);
    if (found == ranks_.end()) continue;
    RankProfile& rank = found->second;
    if (is_plausible(reply.time)) rank.clock.add(sent, reply.time, received);
    rank.is_silent = std::ranges::count(reply.silent, number) > 0;
    rank.is_complete = reply.state == protocol::MachineProfile::State::done;
  }
  for (const protocol::ProfilePiece& piece : reply.pieces) {
    const auto found = ranks_.find(piece.rank);
    if (found == ranks_.end()) continue;
    if (piece.operators) add_operators(found->second, *piece.operators);
    if (piece.sample && is_plausible(piece.asked_at) && is_plausible(piece.answered_at))
      add_sample(found->second.processes[piece.helper], piece, *piece.sample);
  }
}

// A sample stands for the time from its request to the next request. A process that is busy in
// Python answers late and so is asked less often, which would make a mere count of samples wrong.
void Profile::add_sample(ProcessProfile& process, const protocol::ProfilePiece& piece,
                         const protocol::StackSample& sample) {
  const Nanoseconds begin = std::max(piece.asked_at, process.sampled_until);
  const Nanoseconds end = std::max(piece.answered_at, begin + 1);
  for (auto& [name, spans] : process.threads) {
    if (spans.back().end == process.sampled_until) spans.back().end = begin;
  }
  if (process.sampled_until == 0) process.sampled_from = begin;
  process.sampled_until = end;

  for (const Frame& frame : sample.frames) {
    process.frames.push_back(&*frames_.insert(frame).first);
    process.is_loader_worker |= is_worker_loop(frame);
  }
  for (const protocol::SampledThread& thread : sample.threads) {
    SampledStack stack;
    for (const std::size_t index : thread.stack) {
      if (index < process.frames.size()) stack.push_back(process.frames[index]);
    }
    if (stack.empty()) continue;
    process.threads[thread.name].push_back({begin, end, &*stacks_.insert(std::move(stack)).first});
  }
}

std::pair<Nanoseconds, Nanoseconds> Profile::period() const {
  std::vector<Nanoseconds> times;
  for (const auto& [number, rank] : ranks_) {
    for (const auto& [pid, process] : rank.processes) {
      for (const auto& [name, spans] : process.threads) {
        times.push_back(spans.front().begin - rank.clock.value());
        times.push_back(spans.back().end - rank.clock.value());
      }
    }
  }
  if (times.empty()) return {0, 0};
  return {std::ranges::min(times), std::ranges::max(times)};
}

}  // namespace accel::analysis
