#include "comm/group.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <set>
#include <stdexcept>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "bytes.hpp"
#include "comm/connect.hpp"
#include "comm/cuda.hpp"
#include "process/activity.hpp"
#include "process/heartbeat.hpp"
#include "process/postponed.hpp"
#include "process/system.hpp"
#include "training/on_unwind.hpp"

namespace accel::detail {
namespace {

/// Small tensors are broadcast together, up to this many bytes at a time.
constexpr std::size_t kBroadcastBucketBytes = 16 << 20;

c10d::ReduceOp to_c10d(Reduction reduction) {
  switch (reduction) {
    case Reduction::min: return c10d::ReduceOp::MIN;
    case Reduction::max: return c10d::ReduceOp::MAX;
    default: return c10d::ReduceOp::SUM;
  }
}

bool all_equal(const std::vector<std::string>& texts) {
  return std::ranges::count(texts, texts.front()) == std::ssize(texts);
}

void enter(std::string_view name, at::TensorList tensors) {
  std::array<Shape, kMaxShapes> shapes;
  const std::size_t count = std::min(tensors.size(), shapes.size());
  for (std::size_t i = 0; i < count; ++i) {
    shapes[i] = {c10::toString(tensors[i].scalar_type()), tensors[i].sizes()};
  }
  note_enter(name, std::span(shapes).first(count));
  post_enter(name);
}

void leave() {
  post_leave();
  note_leave();
}

}  // namespace

struct Group::Backends {
  c10d::Backend& backend_for(const at::Tensor& tensor) const {
    return tensor.is_cpu() ? *host : *device;
  }

  void broadcast(const at::Tensor& bytes, int root) const {
    std::vector<at::Tensor> list{bytes};
    c10d::BroadcastOptions options;
    options.rootRank = root;
    backend_for(bytes).broadcast(list, options)->wait();
  }

  c10::intrusive_ptr<c10d::ProcessGroup> group;
  c10::intrusive_ptr<c10d::Backend> host;
  c10::intrusive_ptr<c10d::Backend> device;
};

Group::Call::Call(Group& group, std::string_view name, at::TensorList tensors,
                  std::string_view detail) {
  for (const auto& tensor : tensors) group.check_device(tensor);
  enter(name, tensors);
  if (!group.debug_) return;
  const OnUnwind on_failure(leave);
  std::vector<std::string> arguments;
  for (const auto& tensor : tensors) arguments.push_back(describe(tensor));
  if (!detail.empty()) arguments.emplace_back(detail);
  group.check_call(c10::str(name, "(", c10::Join(", ", arguments), ")"));
}

Group::Call::~Call() { leave(); }

Group::Group(const std::optional<contract::Identity>& identity, at::Device device, bool debug,
             std::chrono::milliseconds timeout)
    : device_(device), debug_(debug) {
  // Connect to nobody if no launcher set a rank, or if the only rank is on the CPU. A launched job
  // of one rank on a GPU still sets up NCCL, so that NCCL can be tried with one GPU.
  if (!identity || (identity->world_size == 1 && device.is_cpu())) return;
  rank_ = identity->rank;
  size_ = identity->world_size;

  note_join();
  post_enter("join");
  const OnUnwind on_failure(leave);
  const Connection& connection = connect_once(*identity, timeout);
  backends_ = std::make_unique<Backends>(
      c10::make_intrusive<c10d::ProcessGroup>(connection.store, rank_, size_), connection.host);
  backends_->group->setBackend(at::kCPU, c10d::ProcessGroup::GLOO, backends_->host);
  backends_->group->setDefaultBackend(c10d::ProcessGroup::GLOO);
  require_same(c10::str(device.type(), debug ? " in debug mode" : ""),
               "the ranks were started with different settings");
  choose_device_backend(timeout);
  leave();
}

Group::~Group() {
  if (!backends_) return;
  const bool failing = std::uncaught_exceptions() > 0 || diverged_;
  try {
    // In debug mode, a rank that is still in a collective learns from this check that this rank has
    // finished and will never join it.
    if (debug_ && !failing) check_call("the end of the program");
  } catch (const std::exception&) {
    diverged_ = true;
  }
  if (backends_->device == backends_->host) return;
  const auto end_nccl = [nccl = backends_->device](bool in_order) {
    try {
      in_order ? nccl->shutdown() : nccl->abort();
    } catch (const std::exception& error) {
      notice(c10::str("NCCL did not shut down cleanly: ", error.what()));
    }
  };
  // NCCL's shutdown waits for the other ranks, so a failing rank must abort instead. Without an
  // exception, only the exit code shows whether this rank is failing, so the choice waits for exit.
  failing || diverged_ ? end_nccl(false) : postpone(end_nccl);
}

void Group::choose_device_backend(std::chrono::milliseconds timeout) {
  if (device_.is_cuda()) {
    // NCCL treats ranks with different NCCL_HOSTIDs as different machines, even on the same GPU.
    const auto gpus = gather(cuda::unique_id(device_.index()) + variable("NCCL_HOSTID"));
    if (std::set(gpus.begin(), gpus.end()).size() == gpus.size()) {
      run_postponed();
      cuda::add_nccl(*backends_->group, timeout);
    } else {
      if (rank_ == 0) notice("some ranks share a GPU, which NCCL refuses; using the slower Gloo");
      backends_->group->setBackend(at::kCUDA, c10d::ProcessGroup::GLOO, backends_->host);
    }
  }
  backends_->device = backends_->group->getBackend(device_.type());
}

std::string Group::backend_name() const {
  const std::string name = backends_ ? backends_->device->getBackendName() : "none";
  return name == "nccl2" ? "nccl" : name;  // "nccl2" is LibTorch's newer backend for NCCL.
}

void Group::check_device(const at::Tensor& tensor) const {
  if (!tensor.defined()) throw std::invalid_argument("a collective was given an undefined tensor");
  if (tensor.is_cpu() || tensor.device() == device_) return;
  throw std::invalid_argument(c10::str("a collective was given a tensor on ", tensor.device(),
                                       ", but rank ", rank_, " runs on ", device_,
                                       "; move it with .to(accelerator.device())"));
}

void Group::check_call(std::string_view call) {
  const auto calls = gather(call);
  if (all_equal(calls)) return;
  diverged_ = true;
  throw std::runtime_error("the ranks made different calls, where all must make the same:" +
                           list_by_rank(calls));
}

void Group::require_same(std::string_view text, std::string_view problem) {
  const auto texts = gather(text);
  if (!all_equal(texts)) throw std::runtime_error(c10::str(problem, ":", list_by_rank(texts)));
}

// The barrier is an all-reduce, which can use shared memory. The backend's own barrier cannot.
void Group::barrier() { all_reduce(at::zeros({1}), Reduction::sum); }

void Group::all_reduce(const at::Tensor& tensor, Reduction reduction) {
  if (!backends_ || tensor.numel() == 0) return;
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> list{tensor.contiguous()};
  c10d::AllreduceOptions options;
  options.reduceOp = to_c10d(reduction);
  backends_->backend_for(tensor).allreduce(list, options)->wait();
  if (reduction == Reduction::mean) list[0].div_(size_);
  if (!list[0].is_same(tensor)) tensor.copy_(list[0]);
}

c10::intrusive_ptr<c10d::Work> Group::start_sum(const at::Tensor& tensor) {
  // The shared-memory backend blocks here until the sum is done. So mark the rank as waiting in a
  // collective, for hang reports, even if this is called from within the backward pass.
  const Phase phase(Phase::exchanging);
  std::vector<at::Tensor> list{tensor};
  return backends_->backend_for(tensor).allreduce(list);
}

void Group::broadcast(at::TensorList tensors, int root) {
  if (!backends_) return;
  const at::NoGradGuard no_grad;
  while (!tensors.empty()) {
    std::vector<at::Tensor> parts{bytes_of(tensors[0])};
    for (std::size_t size = tensors[0].nbytes(); parts.size() < tensors.size();) {
      const at::Tensor& next = tensors[parts.size()];
      size += next.nbytes();
      if (size > kBroadcastBucketBytes || next.device() != parts[0].device()) break;
      parts.push_back(bytes_of(next));
    }
    const at::Tensor bucket = parts.size() == 1 ? parts[0] : at::cat(parts);
    if (bucket.numel() > 0) backends_->broadcast(bucket, root);

    std::int64_t offset = 0;
    for (std::size_t i = 0; i < parts.size() && rank_ != root; offset += parts[i++].numel()) {
      if (parts.size() > 1) parts[i].copy_(bucket.narrow(0, offset, parts[i].numel()));
      if (parts[i].is_alias_of(tensors[i])) continue;
      tensors[i].copy_(from_bytes(parts[i], tensors[i].scalar_type(), tensors[i].sizes()));
    }
    tensors = tensors.slice(parts.size());
  }
}

std::string Group::broadcast(std::string text) {
  if (!backends_) return text;
  const at::Tensor size = at::scalar_tensor(rank_ == 0 ? std::ssize(text) : 0, at::kLong);
  all_reduce(size, Reduction::sum);
  text.resize(size.item<std::int64_t>());
  if (!text.empty()) backends_->broadcast(borrow_bytes(text), 0);
  return text;
}

std::vector<at::Tensor> Group::gather_bytes(const at::Tensor& bytes, at::IntArrayRef sizes) {
  const std::int64_t longest = *std::ranges::max_element(sizes);
  std::vector<at::Tensor> mine{at::constant_pad_nd(bytes, {0, longest - bytes.numel()})};
  std::vector<std::vector<at::Tensor>> all(1);
  for (int rank = 0; rank < size_; ++rank) all[0].push_back(at::empty_like(mine[0]));
  if (longest > 0) backends_->backend_for(bytes).allgather(all, mine)->wait();
  for (int rank = 0; rank < size_; ++rank) all[0][rank] = all[0][rank].narrow(0, 0, sizes[rank]);
  return all[0];
}

std::vector<std::string> Group::gather(std::string_view text) {
  if (!backends_) return {std::string(text)};
  std::vector<std::int64_t> sizes(size_);
  sizes[rank_] = std::ssize(text);
  all_reduce(at::from_blob(sizes.data(), {size_}, at::kLong), Reduction::sum);
  std::vector<std::string> texts;
  texts.reserve(size_);
  for (const auto& bytes : gather_bytes(borrow_bytes(text), sizes)) {
    texts.emplace_back(view_of(bytes));
  }
  return texts;
}

std::vector<at::Tensor> Group::gather(const at::Tensor& tensor) {
  if (!backends_) return {tensor.detach().clone()};
  // First share a table with a row for each rank: the tensor's size in bytes, its type, whether it
  // is on the CPU, its number of dimensions, and then its shape.
  constexpr std::int64_t kShapeAt = 4;
  constexpr std::int64_t kRow = kShapeAt + 28;
  TORCH_CHECK(tensor.dim() <= kRow - kShapeAt, "cannot gather ", tensor.dim(), " dimensions");
  std::vector<std::int64_t> table(size_ * kRow);
  std::vector<std::int64_t> mine{static_cast<std::int64_t>(tensor.nbytes()),
                                 static_cast<std::int64_t>(tensor.scalar_type()), tensor.is_cpu(),
                                 tensor.dim()};
  mine.insert(mine.end(), tensor.sizes().begin(), tensor.sizes().end());
  std::ranges::copy(mine, &table[rank_ * kRow]);
  all_reduce(at::from_blob(table.data(), {std::ssize(table)}, at::kLong), Reduction::sum);

  std::vector<std::int64_t> sizes;
  for (int rank = 0; rank < size_; ++rank) {
    const std::int64_t* row = &table[rank * kRow];
    if (row[1] != table[1] || row[2] != table[2]) {
      require_same(describe(tensor), "gather needs the same type and kind of device on all ranks");
    }
    sizes.push_back(row[0]);
  }
  auto tensors = gather_bytes(bytes_of(tensor), sizes);
  for (int rank = 0; rank < size_; ++rank) {
    const std::int64_t* row = &table[rank * kRow];
    const at::IntArrayRef shape(row + kShapeAt, row[3]);
    tensors[rank] = from_bytes(tensors[rank], tensor.scalar_type(), shape);
  }
  return tensors;
}

void Group::all_gather(const at::Tensor& all, const at::Tensor& mine) {
  at::Tensor output = bytes_of(all);
  at::Tensor input = bytes_of(mine);
  backends_->backend_for(mine)._allgather_base(output, input)->wait();
}

c10::intrusive_ptr<c10d::Work> Group::start_send(const at::Tensor& tensor, int to) {
  std::vector<at::Tensor> list{tensor};
  return backends_->host->send(list, to, /*tag=*/0);
}

c10::intrusive_ptr<c10d::Work> Group::start_receive(const at::Tensor& tensor, int from) {
  std::vector<at::Tensor> list{tensor};
  return backends_->host->recv(list, from, /*tag=*/0);
}

std::string describe(const at::Tensor& tensor) {
  return c10::str(tensor.scalar_type(), tensor.sizes(), " on ", tensor.device().type());
}

std::string list_by_rank(const std::vector<std::string>& texts) {
  std::string list;
  for (std::size_t first = 0, last = 0; first < texts.size(); first = ++last) {
    while (last + 1 < texts.size() && texts[last + 1] == texts[first]) ++last;
    list += first == last ? c10::str("\n  rank ", first) : c10::str("\n  ranks ", first, "-", last);
    list += ": " + texts[first];
  }
  return list;
}

}  // namespace accel::detail
