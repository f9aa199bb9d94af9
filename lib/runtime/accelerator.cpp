// Implements the public Accelerator class, mostly by forwarding to its Context and Group.
#include <algorithm>
#include <cstdio>
#include <stdexcept>

#include <ATen/Context.h>
#include <ATen/ops/cat.h>

#include <accel/accelerator.hpp>

#include "context.hpp"
#include "process/crash.hpp"
#include "process/heartbeat.hpp"

namespace accel {
namespace {

using detail::Group;

std::string_view to_string(Reduction reduction) {
  switch (reduction) {
    case Reduction::mean: return "mean";
    case Reduction::min: return "min";
    case Reduction::max: return "max";
    default: return "sum";
  }
}

bool is_integer(const at::Tensor& tensor) {
  return tensor.defined() && at::isIntegralType(tensor.scalar_type(), /*includeBool=*/true);
}

void take_turns(const Accelerator& accelerator, bool first, const std::function<void()>& action) {
  if (!first) accelerator.barrier();
  action();
  if (first) accelerator.barrier();
}

}  // namespace

Accelerator::Accelerator(const AcceleratorOptions& options) {
  detail::report_crashes();
  const auto identity = contract::read_identity(contract::current_variables());
  context_ = std::make_shared<detail::Context>(identity, options);
}

int Accelerator::rank() const { return context_->group.rank(); }

int Accelerator::world_size() const { return context_->group.size(); }

int Accelerator::local_rank() const { return context_->local_rank; }

at::Device Accelerator::device() const { return context_->device; }

Precision Accelerator::precision() const { return context_->precision; }

std::string Accelerator::backend() const { return context_->group.backend_name(); }

void Accelerator::barrier() const {
  const Group::Call call(context_->group, "barrier");
  context_->group.barrier();
}

void Accelerator::broadcast(const at::Tensor& tensor, int root) const {
  if (root < 0 || root >= world_size()) {
    throw std::invalid_argument(
        c10::str("cannot broadcast from rank ", root, " in a world of ", world_size()));
  }
  const Group::Call call(context_->group, "broadcast", tensor, "from " + std::to_string(root));
  context_->group.broadcast(tensor, root);
}

void Accelerator::all_reduce(const at::Tensor& tensor, Reduction reduction) const {
  if (reduction == Reduction::mean && is_integer(tensor)) {
    throw std::invalid_argument("an integer tensor cannot hold its own mean; use reduce()");
  }
  const Group::Call call(context_->group, "all_reduce", tensor, to_string(reduction));
  context_->group.all_reduce(tensor, reduction);
}

at::Tensor Accelerator::reduce(const at::Tensor& tensor, Reduction reduction) const {
  auto type = tensor.scalar_type();
  // Like Tensor::sum, reduce booleans and small integers in 64 bits, so that they do not overflow.
  if (is_integer(tensor)) type = reduction == Reduction::mean ? at::kDouble : at::kLong;
  at::Tensor result = tensor.detach().to(type, /*non_blocking=*/false, /*copy=*/true);
  all_reduce(result, reduction);
  const bool picks = reduction == Reduction::min || reduction == Reduction::max;
  return picks ? result.to(tensor.scalar_type()) : result;
}

std::vector<at::Tensor> Accelerator::gather_list(const at::Tensor& tensor) const {
  context_->group.check_device(tensor);
  const Group::Call call(context_->group, "gather");
  return context_->group.gather(tensor);
}

at::Tensor Accelerator::gather(const at::Tensor& tensor) const {
  auto parts = gather_list(tensor);
  std::vector<std::string> shapes;
  for (auto& part : parts) {
    if (part.dim() == 0) part = part.unsqueeze(0);
    if (part.sizes().slice(1) == parts[0].sizes().slice(1)) continue;
    for (const auto& each : parts) shapes.push_back(detail::describe(each));
    throw std::invalid_argument(
        "gather needs shapes that differ only in their first dimension; gather_list takes any:" +
        detail::list_by_rank(shapes));
  }
  return at::cat(parts);
}

std::vector<std::string> Accelerator::gather(std::string_view text) const {
  const Group::Call call(context_->group, "gather", {}, "text");
  return context_->group.gather(text);
}

at::Tensor Accelerator::gather_for_metrics(const at::Tensor& values, const Batch& batch) const {
  if (values.dim() == 0 || (batch.data.defined() && values.size(0) != batch.data.size(0))) {
    throw std::invalid_argument(
        "gather_for_metrics needs one value for each row of the batch, not " +
        detail::describe(values));
  }
  return gather(values.narrow(0, 0, batch.real));
}

void Accelerator::sync_random_state() const {
  const Group::Call call(context_->group, "sync_random_state");
  const StateDict state = context_->random_state();
  for (const auto& entry : state) context_->group.broadcast(entry.second, 0);
  context_->load_random_state(state);
}

void Accelerator::main_process_first(const std::function<void()>& action) const {
  take_turns(*this, is_main(), action);
}

void Accelerator::local_main_process_first(const std::function<void()>& action) const {
  take_turns(*this, is_local_main(), action);
}

void Accelerator::set_seed(std::uint64_t seed, bool per_rank) const {
  context_->seed = seed;
  at::manual_seed(per_rank ? seed + rank() : seed);
}

void Accelerator::heartbeat() const { detail::post_progress(); }

std::pair<std::int64_t, std::int64_t> Accelerator::split_between_processes(
    std::int64_t count) const {
  return detail::share_of(count, world_size(), rank());
}

at::Tensor Accelerator::split_between_processes(const at::Tensor& rows) const {
  const auto [first, last] = split_between_processes(rows.size(0));
  return rows.slice(0, first, last);
}

void Accelerator::print_line(const std::string& line) { std::fputs((line + "\n").c_str(), stdout); }

void Accelerator::log_line(const std::string& line) const {
  std::fputs(c10::str("[rank ", rank(), "] ", line, "\n").c_str(), stderr);
}

}  // namespace accel
