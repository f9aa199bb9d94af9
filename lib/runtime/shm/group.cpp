#include "group.hpp"

#include <algorithm>
#include <cstring>
#include <sstream>
#include <stdexcept>

namespace accel::shm {
namespace {

constexpr std::size_t kKiB = 1024;
/// Tensors are all-reduced in pieces of at most this size, so that a piece and its copy in shared
/// memory stay in a core's own cache from the copy to the reduction.
constexpr std::size_t kPieceBytes = 256 * kKiB;
/// The most shared memory that the data buffers of all ranks together may take.
constexpr std::size_t kBudgetBytes = 32 * kKiB * kKiB;
/// For data up to this size, every rank computes the whole result itself. Dividing the work between
/// the ranks needs a second barrier, which would cost more than it saves.
constexpr std::size_t kWholeBytes = kKiB;

std::size_t piece_bytes(int ranks) {
  return std::min(kPieceBytes, kBudgetBytes / (2 * ranks) / kLineBytes * kLineBytes);
}

std::ostream& operator<<(std::ostream& out, const Call& call) {
  return out << "the " << name_of(call.op) << " of " << call.count << ' ' << name_of(call.type);
}

}  // namespace

/// One rank's area of shared memory: the arguments of its all-reduce, followed by the piece of its
/// tensor that is being reduced.
struct alignas(kLineBytes) Group::Buffer {
  Call call;

  std::byte* data() { return reinterpret_cast<std::byte*>(this + 1); }
};

/// One round of an all-reduce, which reduces one piece of this rank's tensor.
struct Group::Round {
  std::byte* data;
  std::size_t bytes;
  Call call;
  std::chrono::milliseconds timeout;
};

std::size_t Group::bytes(int ranks) {
  return Barrier::bytes(ranks) + 2 * ranks * (sizeof(Buffer) + piece_bytes(ranks));
}

Group::Group(std::shared_ptr<const SharedMemory> segment, int rank, int ranks)
    : segment_(std::move(segment)),
      barrier_(*segment_, rank, ranks),
      rank_(rank),
      ranks_(ranks),
      piece_bytes_(piece_bytes(ranks)),
      inputs_(ranks) {}

Group::Buffer& Group::buffer(int rank) const {
  const std::size_t offset = (2 * rank + turn_) * (sizeof(Buffer) + piece_bytes_);
  return *reinterpret_cast<Buffer*>(segment_->data() + Barrier::bytes(ranks_) + offset);
}

void Group::all_reduce(void* data, const Call& call, std::chrono::milliseconds timeout) {
  barrier_.check();
  const std::size_t bytes = call.count * size_of(call.type);
  std::size_t done = 0;
  do {
    const Round round{static_cast<std::byte*>(data) + done, std::min(piece_bytes_, bytes - done),
                      call, timeout};
    turn_ ^= 1;
    if (round.bytes <= kWholeBytes) {
      reduce_whole(round);
    } else {
      reduce_by_slices(round);
    }
    done += round.bytes;
  } while (done < bytes);
}

/// Reduces a small piece: every rank computes the whole result for itself.
void Group::reduce_whole(const Round& round) {
  std::copy_n(round.data, round.bytes, buffer(rank_).data());
  wait_and_compare_calls(round);
  for (int peer = 0; peer < ranks_; ++peer) inputs_[peer] = buffer(peer).data();
  inputs_[rank_] = round.data;
  const auto [count, type, op] = round.call;
  reduce({type, op, round.bytes / size_of(type), inputs_, {&round.data, 1}});
}

/// Reduces a large piece: every rank computes one slice, and copies the other slices from the ranks
/// that computed them.
void Group::reduce_by_slices(const Round& round) {
  const std::size_t lines = (round.bytes + kLineBytes - 1) / kLineBytes;
  const auto start = [&](int rank) {
    return std::min(round.bytes, lines * rank / ranks_ * kLineBytes);
  };
  const std::size_t begin = start(rank_);
  const std::size_t end = start(rank_ + 1);
  std::byte* const shown = buffer(rank_).data();
  // Each rank writes its reduced slice over one of its inputs: that slice in the next rank's
  // buffer. Those cache lines then move between two cores and are never shared by several. Between
  // cores with no common cache, that is three times as fast as writing to other lines.
  const auto result_of = [&](int rank) { return buffer((rank + 1) % ranks_).data() + start(rank); };

  std::memcpy(shown, round.data, begin);
  std::memcpy(shown + end, round.data + end, round.bytes - end);
  wait_and_compare_calls(round);

  for (int peer = 0; peer < ranks_; ++peer) inputs_[peer] = buffer(peer).data() + begin;
  inputs_[rank_] = round.data + begin;
  std::byte* const outputs[] = {round.data + begin, result_of(rank_)};
  const auto [count, type, op] = round.call;
  reduce({type, op, (end - begin) / size_of(type), inputs_, outputs});
  barrier_.wait(round.timeout);

  for (int peer = 0; peer < ranks_; ++peer) {
    if (peer == rank_) continue;
    std::memcpy(round.data + start(peer), result_of(peer), start(peer + 1) - start(peer));
  }
}

/// Writes this rank's all-reduce arguments (count, type and op) to shared memory, waits until all
/// ranks have filled their buffers, and compares the arguments. If any two ranks differ, every rank
/// finds one that differs from itself, so all ranks throw.
void Group::wait_and_compare_calls(const Round& round) {
  // Write the arguments only if they changed, so that they stay in the other ranks' CPU caches.
  if (Call& shown = buffer(rank_).call; shown != round.call) shown = round.call;
  barrier_.wait(round.timeout);
  for (int peer = 0; peer < ranks_; ++peer) {
    if (buffer(peer).call == round.call) continue;
    std::ostringstream message;
    message << "the ranks disagree in an all-reduce: rank " << rank_ << " asks for " << round.call
            << ", and rank " << peer << " for " << buffer(peer).call;
    throw std::runtime_error(message.str());
  }
}

}  // namespace accel::shm
