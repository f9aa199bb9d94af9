#include "checkpoint/transfer.hpp"

#include <algorithm>
#include <deque>

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "bytes.hpp"
#include "process/heartbeat.hpp"
#include "training/modules.hpp"

namespace accel::detail {
namespace {

/// Sends tensors from any rank to rank 0, which writes them to a file. Rank 0 receives a few pieces
/// ahead of the piece that it is writing.
class FileGatherer {
 public:
  FileGatherer(Group& group, const Write& write) : group_(group), write_(write) {}

  /// Moves one tensor from the rank `owner` to the file. Only the owner calls `tensor`, and only
  /// rank 0 needs `bytes`, the tensor's size. On other ranks this does nothing.
  void pass(int owner, const std::function<at::Tensor()>& tensor, std::int64_t bytes) {
    if (group_.rank() == owner) {
      each_piece(tensor(), [&](const at::Tensor& piece) {
        add(piece, owner == 0 ? nullptr : group_.start_send(piece, 0));
      });
      return;
    }
    for (; group_.rank() == 0 && bytes > 0; bytes -= kPieceBytes) {
      const at::Tensor piece = at::empty({std::min(bytes, kPieceBytes)}, at::kByte);
      add(piece, group_.start_receive(piece, owner));
    }
  }

  /// Waits for the oldest transfers of tensor pieces to rank 0, until at most `left` are pending.
  /// Rank 0 writes each finished piece to the file.
  void drain(std::size_t left = 0) {
    for (; in_flight_.size() > left; in_flight_.pop_front()) {
      const auto& [piece, exchange] = in_flight_.front();
      if (exchange) exchange->wait();
      if (group_.rank() == 0) write_(view_of(piece));
      post_progress();
    }
  }

 private:
  static constexpr std::size_t kAhead = 3;

  void add(const at::Tensor& piece, c10::intrusive_ptr<c10d::Work> exchange) {
    in_flight_.emplace_back(piece, std::move(exchange));
    drain(kAhead);
  }

  Group& group_;
  const Write& write_;
  std::deque<std::pair<at::Tensor, c10::intrusive_ptr<c10d::Work>>> in_flight_;
};

/// A tensor that is being filled from the bytes [begin, end) of a file's data.
struct Target {
  /// Copies this tensor's share of `piece`, which holds the file's data from `offset` on. Returns
  /// true once the tensor is full.
  bool fill(const at::Tensor& piece, std::int64_t offset) {
    if (!dense.defined()) {
      const bool in_place = tensor.is_contiguous() && tensor.scalar_type() == type &&
                            !tensor.is_conj() && !tensor.is_neg();
      dense = in_place ? tensor : at::empty(tensor.sizes(), type);
    }
    const std::int64_t first = std::max(begin, offset);
    const std::int64_t last = std::min(end, offset + piece.numel());
    bytes_of(dense)
        .slice(0, first - begin, last - begin)
        .copy_(piece.slice(0, first - offset, last - offset));
    if (last == end && !dense.is_same(tensor)) tensor.copy_(dense);
    return last == end;
  }

  at::Tensor tensor;
  at::ScalarType type;
  std::int64_t begin;
  std::int64_t end;
  /// `tensor` itself, or a contiguous temporary with the type that the file has.
  at::Tensor dense;
};

}  // namespace

std::string rank_key(int rank) { return "rank" + std::to_string(rank); }

void write_per_rank(Group& group, const StateDict& state, const Write& write) {
  StateDict mine;
  nest(mine, rank_key(group.rank()), state);
  const auto headers = group.gather(Header::of(mine).text());
  StateDict all = mine;
  std::map<std::string, int> owners;
  for (int rank = 1; group.rank() == 0 && rank < group.size(); ++rank) {
    for (const auto& [name, shape] : Header::parse(headers[rank]).shapes()) {
      all[name] = shape;
      owners[name] = rank;
    }
  }
  const Header header = Header::of(all);
  if (group.rank() == 0) write(header.preamble());
  FileGatherer gatherer(group, write);
  for (const auto& entry : header.entries) {
    const int owner = mine.contains(entry.name) ? group.rank() : owners.at(entry.name);
    gatherer.pass(owner, [&] { return mine.at(entry.name); }, entry.end - entry.begin);
  }
  gatherer.drain();
}

void write_shared(Group& group, const StateDict& state, const Splits& splits, const Write& write) {
  StateDict whole = state;
  for (auto& [name, tensor] : whole) {
    if (!splits.contains(name)) continue;
    tensor = at::empty(splits.at(name).parameter().sizes(), tensor.options().device(at::kMeta));
  }
  const Header header = Header::of(whole);
  if (group.rank() == 0) write(header.preamble());
  FileGatherer gatherer(group, write);
  for (const auto& entry : header.entries) {
    const auto mine = [&] { return state.at(entry.name); };
    const auto split = splits.find(entry.name);
    if (split == splits.end()) {
      gatherer.pass(0, mine, 0);
      continue;
    }
    for (int number = 0; number < group.size(); ++number) {
      const int owner = split->second.owner(number);
      const auto [first, last] = split->second.range(owner);
      gatherer.pass(owner, mine, (last - first) * c10::elementSize(entry.type));
    }
  }
  gatherer.drain();
}

void read_into(Group& group, const Header& header, const StateDict& targets, const Splits& splits,
               const std::function<void(std::int64_t, const at::Tensor&)>& read) {
  const at::NoGradGuard no_grad;
  std::deque<Target> waiting;
  for (const auto& entry : header.entries) {
    const auto target = targets.find(entry.name);
    if (target == targets.end() || target->second.numel() == 0) continue;
    const auto split = splits.find(entry.name);
    const std::int64_t first = split == splits.end() ? 0 : split->second.range(group.rank()).first;
    const std::int64_t width = c10::elementSize(entry.type);
    const std::int64_t begin = entry.begin + first * width;
    waiting.push_back({target->second, entry.type, begin, begin + target->second.numel() * width});
  }

  const std::int64_t total = header.data_bytes();
  const at::Tensor buffer = at::empty({std::min(total, kPieceBytes)}, at::kByte);
  for (std::int64_t offset = 0; offset < total; offset += kPieceBytes) {
    const at::Tensor piece = buffer.slice(0, 0, total - offset);
    if (group.rank() == 0) read(offset, piece);
    group.broadcast(piece, 0);
    while (!waiting.empty() && waiting[0].begin < offset + piece.numel() &&
           waiting[0].fill(piece, offset)) {
      waiting.pop_front();
    }
    post_progress();
  }
}

}  // namespace accel::detail
