#include "backend.hpp"

#include <atomic>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <optional>
#include <string_view>

#include <c10/core/GradMode.h>

#include "handshake.hpp"

namespace accel::shm {
namespace {

using Tensors = std::vector<at::Tensor>;
using TensorLists = std::vector<Tensors>;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;

std::optional<Type> type_of(at::ScalarType type) {
  switch (type) {
    case at::kFloat: return Type::float32;
    case at::kDouble: return Type::float64;
    case at::kBFloat16: return Type::bfloat16;
    case at::kHalf: return Type::float16;
    case at::kInt: return Type::int32;
    case at::kLong: return Type::int64;
    default: return std::nullopt;
  }
}

std::optional<Op> op_of(c10d::ReduceOp::RedOpType op) {
  switch (op) {
    case c10d::ReduceOp::SUM: return Op::sum;
    case c10d::ReduceOp::MIN: return Op::min;
    case c10d::ReduceOp::MAX: return Op::max;
    default: return std::nullopt;
  }
}

/// Returns the all-reduce to run in shared memory, or nothing if Gloo must run it. The choice
/// ignores strides, because they may differ between ranks and all ranks must choose alike.
std::optional<Call> call_of(const Tensors& tensors, const c10d::AllreduceOptions& options) {
  if (tensors.size() != 1) return std::nullopt;
  const at::Tensor& tensor = tensors.front();
  const auto type = type_of(tensor.scalar_type());
  const auto op = op_of(options.reduceOp);
  if (!type || !op || !tensor.is_cpu() || tensor.layout() != at::kStrided) return std::nullopt;
  return Call{static_cast<std::size_t>(tensor.numel()), *type, *op};
}

/// The Work of an all-reduce that has already succeeded or failed.
class FinishedWork final : public c10d::Work {
 public:
  FinishedWork(int rank, Tensors tensors, std::exception_ptr error)
      : Work(rank, c10d::OpType::ALLREDUCE), tensors_(std::move(tensors)) {
    finish(std::move(error));
  }

  Tensors result() override { return tensors_; }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    if (const auto error = exception()) {
      future->setError(error);
    } else {
      future->markCompleted(tensors_);
    }
    return future;
  }

 private:
  Tensors tensors_;
};

/// A c10d backend that runs sum, min and max all-reduces of CPU tensors in shared memory, through
/// shm::Group, and forwards everything else to Gloo.
class Backend final : public c10d::Backend {
 public:
  Backend(c10::intrusive_ptr<c10d::Backend> gloo, std::unique_ptr<Group> group,
          std::chrono::milliseconds timeout)
      : c10d::Backend(gloo->getRank(), gloo->getSize()),
        gloo_(std::move(gloo)),
        group_(std::move(group)),
        timeout_(timeout) {}

  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    const auto call = call_of(tensors, options);
    if (!call) return gloo_->allreduce(tensors, options);
    std::exception_ptr error;
    try {
      all_reduce(tensors.front(), *call,
                 options.timeout == c10d::kUnsetTimeout ? timeout_.load() : options.timeout);
    } catch (const std::exception&) {
      error = std::current_exception();
    }
    return c10::make_intrusive<FinishedWork>(getRank(), tensors, error);
  }

  const std::string getBackendName() const override { return kBackendName; }

  void setTimeout(std::chrono::milliseconds timeout) override {
    timeout_ = timeout;
    gloo_->setTimeout(timeout);
  }

  // The methods below forward to Gloo. Where LibTorch has two names for a collective, the older one
  // is overridden: every supported version has it, and the newer name calls it.

  c10::intrusive_ptr<Options> getBackendOptions() override { return gloo_->getBackendOptions(); }
  void setSequenceNumberForGroup() override { gloo_->setSequenceNumberForGroup(); }
  std::uint64_t getSequenceNumberForGroup() override { return gloo_->getSequenceNumberForGroup(); }
  void enableCollectivesTiming() override { gloo_->enableCollectivesTiming(); }
  void abort() override { gloo_->abort(); }
  void shutdown() override { gloo_->shutdown(); }

  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    return gloo_->broadcast(tensors, options);
  }
  WorkPtr allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    return gloo_->allreduce_sparse(tensors, options);
  }
  WorkPtr allreduce_coalesced(Tensors& tensors,
                              const c10d::AllreduceCoalescedOptions& options) override {
    return gloo_->allreduce_coalesced(tensors, options);
  }
  WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    return gloo_->reduce(tensors, options);
  }
  WorkPtr allgather(TensorLists& out, Tensors& in, const c10d::AllgatherOptions& options) override {
    return gloo_->allgather(out, in, options);
  }
  WorkPtr _allgather_base(at::Tensor& out, at::Tensor& in,
                          const c10d::AllgatherOptions& options) override {
    return gloo_->_allgather_base(out, in, options);
  }
  WorkPtr allgather_coalesced(TensorLists& out, Tensors& in,
                              const c10d::AllgatherOptions& options) override {
    return gloo_->allgather_coalesced(out, in, options);
  }
  WorkPtr allgather_into_tensor_coalesced(Tensors& out, Tensors& in,
                                          const c10d::AllgatherOptions& options) override {
    return gloo_->allgather_into_tensor_coalesced(out, in, options);
  }
  WorkPtr gather(TensorLists& out, Tensors& in, const c10d::GatherOptions& options) override {
    return gloo_->gather(out, in, options);
  }
  WorkPtr scatter(Tensors& out, TensorLists& in, const c10d::ScatterOptions& options) override {
    return gloo_->scatter(out, in, options);
  }
  WorkPtr reduce_scatter(Tensors& out, TensorLists& in,
                         const c10d::ReduceScatterOptions& options) override {
    return gloo_->reduce_scatter(out, in, options);
  }
  WorkPtr _reduce_scatter_base(at::Tensor& out, at::Tensor& in,
                               const c10d::ReduceScatterOptions& options) override {
    return gloo_->_reduce_scatter_base(out, in, options);
  }
  WorkPtr reduce_scatter_tensor_coalesced(Tensors& out, Tensors& in,
                                          const c10d::ReduceScatterOptions& options) override {
    return gloo_->reduce_scatter_tensor_coalesced(out, in, options);
  }
  WorkPtr alltoall_base(at::Tensor& out, at::Tensor& in, std::vector<std::int64_t>& out_sizes,
                        std::vector<std::int64_t>& in_sizes,
                        const c10d::AllToAllOptions& options) override {
    return gloo_->alltoall_base(out, in, out_sizes, in_sizes, options);
  }
  WorkPtr alltoall(Tensors& out, Tensors& in, const c10d::AllToAllOptions& options) override {
    return gloo_->alltoall(out, in, options);
  }
  WorkPtr send(Tensors& tensors, int to, int tag) override { return gloo_->send(tensors, to, tag); }
  WorkPtr recv(Tensors& tensors, int from, int tag) override {
    return gloo_->recv(tensors, from, tag);
  }
  WorkPtr recvAnysource(Tensors& tensors, int tag) override {
    return gloo_->recvAnysource(tensors, tag);
  }
  WorkPtr barrier(const c10d::BarrierOptions& options) override { return gloo_->barrier(options); }
  void monitoredBarrier(const c10d::BarrierOptions& options, bool wait_for_all) override {
    gloo_->monitoredBarrier(options, wait_for_all);
  }

 private:
  void all_reduce(const at::Tensor& tensor, const Call& call, std::chrono::milliseconds timeout) {
    const std::scoped_lock lock(mutex_);
    if (tensor.is_contiguous() && !tensor.is_neg()) {
      return group_->all_reduce(tensor.mutable_data_ptr(), call, timeout);
    }
    const c10::NoGradGuard no_grad;
    const at::Tensor dense = tensor.clone(at::MemoryFormat::Contiguous);
    group_->all_reduce(dense.mutable_data_ptr(), call, timeout);
    tensor.copy_(dense);
  }

  c10::intrusive_ptr<c10d::Backend> gloo_;
  std::mutex mutex_;
  std::unique_ptr<Group> group_;
  std::atomic<std::chrono::milliseconds> timeout_;
};

/// Gives `handshake`, which sets up the shared memory, its broadcast and its vote over Gloo. Unlike
/// c10d's key-value store, Gloo notices if a rank dies meanwhile.
class GlooPeers final : public Peers {
 public:
  explicit GlooPeers(c10d::Backend& gloo) : gloo_(gloo) {}

  Token broadcast_from_first(Token token) override {
    Tensors tensors{at::from_blob(token.data(), {std::ssize(token)}, at::kByte).clone()};
    gloo_.broadcast(tensors)->wait();
    std::copy_n(tensors.front().const_data_ptr<std::uint8_t>(), token.size(), token.begin());
    return token;
  }

  bool all_agree(bool vote) override {
    Tensors objections{at::full({1}, vote ? 0 : 1, at::kInt)};
    gloo_.allreduce(objections)->wait();
    return objections.front().item<int>() == 0;
  }

 private:
  c10d::Backend& gloo_;
};

bool is_wanted() {
  const char* setting = std::getenv("ACCEL_SHM");
  const std::string_view value = setting != nullptr ? setting : "";
  if (value.empty() || value == "1") return true;
  if (value == "0") return false;
  throw std::invalid_argument("ACCEL_SHM is '" + std::string(value) +
                              "'; set it to 0 to all-reduce over Gloo, or to 1 for shared memory");
}

}  // namespace

c10::intrusive_ptr<c10d::Backend> wrap(c10::intrusive_ptr<c10d::Backend> gloo,
                                       std::chrono::milliseconds timeout) {
  GlooPeers peers(*gloo);
  Outcome outcome = handshake(peers, {gloo->getRank(), gloo->getSize(), is_wanted(), timeout});
  if (!outcome.problem.empty()) {
    std::cerr << c10::str("accel: rank ", gloo->getRank(), " cannot share memory (",
                          outcome.problem, "); all ranks all-reduce over Gloo, which is slower\n");
  }
  if (!outcome.group) return gloo;
  return c10::make_intrusive<Backend>(std::move(gloo), std::move(outcome.group), timeout);
}

}  // namespace accel::shm
