#include "optim/sharding.hpp"

#include <mutex>
#include <set>
#include <stdexcept>

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>

#include "optim/kinds.hpp"
#include "optim/step.hpp"

namespace accel::detail {
namespace {

using torch::optim::Optimizer;

/// Bounds the size of one all-gather's buffer, which holds the slices of all ranks.
constexpr std::int64_t kExchangeBytes = 8 << 20;

std::mutex sharded_mutex;
std::multiset<const Optimizer*> sharded;

void rekey(Optimizer& optimizer, const at::Tensor& from, const at::Tensor& to) {
  auto& states = optimizer.state();
  const auto found = states.find(from.unsafeGetTensorImpl());
  if (found == states.end()) return;
  auto state = std::move(found->second);
  states.erase(found);
  states[to.unsafeGetTensorImpl()] = std::move(state);
}

/// Collects the ranks' updated slices of several parameters of one dtype, and copies each rank's
/// slices to all other ranks in a single all-gather.
class SliceBucket {
 public:
  explicit SliceBucket(Group& group) : group_(group), slices_(group.size()), sizes_(group.size()) {}

  /// Queues one parameter's slices, one for each rank in rank order. Runs the all-gather once
  /// enough bytes are queued, or first if the dtype changes.
  void add(const std::vector<at::Tensor>& slices) {
    if (!slices_[0].empty() && slices[0].dtype() != slices_[0][0].dtype()) send();
    for (std::size_t rank = 0; rank < slices.size(); ++rank) {
      slices_[rank].push_back(slices[rank]);
      sizes_[rank] += slices[rank].numel();
    }
    if (longest() * slices[0].element_size() * group_.size() >= kExchangeBytes / 2) send();
  }

  void send() {
    if (longest() > 0) {
      const at::Tensor mine = at::empty({longest()}, slices_[0][0].options());
      const at::Tensor all = at::empty({group_.size(), longest()}, mine.options());
      each_slice(group_.rank(), mine, [](auto& slice, auto& packed) { packed.copy_(slice); });
      group_.all_gather(all, mine);
      for (int rank = 0; rank < group_.size(); ++rank) {
        if (rank == group_.rank()) continue;
        each_slice(rank, all[rank], [](auto& slice, auto& packed) { slice.copy_(packed); });
      }
    }
    for (auto& slices : slices_) slices.clear();
    std::ranges::fill(sizes_, 0);
  }

 private:
  std::int64_t longest() const { return std::ranges::max(sizes_); }

  void each_slice(int rank, const at::Tensor& row, const auto& copy) const {
    std::int64_t offset = 0;
    for (const at::Tensor& slice : slices_[rank]) {
      if (slice.numel() == 0) continue;
      const at::Tensor packed = row.narrow(0, offset, slice.numel()).view(slice.sizes());
      copy(slice, packed);
      offset += slice.numel();
    }
  }

  Group& group_;
  std::vector<std::vector<at::Tensor>> slices_;
  std::vector<std::int64_t> sizes_;
};

}  // namespace

void Sharding::require_possible(Optimizer& optimizer) {
  if (!kind_of(optimizer)) {
    throw std::invalid_argument(
        "shard_optimizer takes LibTorch's SGD, Adam, AdamW, Adagrad or RMSprop, and not " +
        c10::demangle(typeid(optimizer).name()));
  }
  std::set<const void*> starts;
  for (const auto& group : optimizer.param_groups()) {
    for (const auto& parameter : group.params()) {
      if (parameter.numel() == 0 || starts.insert(parameter.const_data_ptr()).second) continue;
      throw std::invalid_argument("two parameters, " + describe(parameter) +
                                  ", share their memory" +
                                  " and cannot be sharded; register one tensor under both names");
    }
  }
}

bool Sharding::covers(const Optimizer& optimizer) {
  const std::scoped_lock lock(sharded_mutex);
  return sharded.contains(&optimizer);
}

Sharding::Sharding(Group& group, Optimizer& optimizer) : group_(group), optimizer_(optimizer) {
  trim();
  const std::scoped_lock lock(sharded_mutex);
  sharded.insert(&optimizer);
}

Sharding::~Sharding() {
  const std::scoped_lock lock(sharded_mutex);
  sharded.erase(sharded.find(&optimizer_));
}

Split Sharding::split_of(const at::Tensor& parameter) const {
  const auto number = numbers_.try_emplace(parameter.unsafeGetTensorImpl(), numbers_.size()).first;
  return {parameter, group_.size(), number->second};
}

at::Tensor Sharding::slice(const at::Tensor& parameter) const {
  return split_of(parameter).slice(parameter, group_.rank());
}

std::vector<Split> Sharding::splits() const {
  std::vector<Split> all;
  for (const auto& group : optimizer_.param_groups()) {
    for (const auto& each : group.params()) all.push_back(split_of(each));
  }
  return all;
}

void Sharding::trim() const {
  for (const Split& split : splits()) {
    const at::Tensor mine = slice(split.parameter());
    for (at::Tensor* tensor : state_tensors(optimizer_, split.parameter())) {
      if (tensor->sizes() != mine.sizes()) *tensor = split.slice(*tensor, group_.rank()).clone();
    }
  }
}

void Sharding::step() {
  const at::NoGradGuard no_grad;
  trim();
  std::vector<Split> all = splits();
  update_slices(all);
  std::erase_if(all, [](const Split& each) { return !each.parameter().grad().defined(); });
  exchange(all);
}

/// Runs the optimizer with each parameter replaced by this rank's slice. An empty slice is updated
/// too, so that the step counts in the optimizer's state are the same on all ranks.
void Sharding::update_slices(const std::vector<Split>& all) {
  std::vector<at::Tensor*> places;
  for (auto& group : optimizer_.param_groups()) {
    for (auto& parameter : group.params()) places.push_back(&parameter);
  }
  const auto replace = [&](std::size_t i, const at::Tensor& tensor) {
    rekey(optimizer_, *places[i], tensor);
    *places[i] = tensor;
  };
  const auto restore = c10::make_scope_exit([&] {
    for (std::size_t i = 0; i < all.size(); ++i) replace(i, all[i].parameter());
  });
  for (std::size_t i = 0; i < all.size(); ++i) {
    const at::Tensor& whole = all[i].parameter();
    if (!whole.grad().defined()) continue;
    const at::Tensor mine = slice(whole);
    mine.mutable_grad() = all[i].slice(whole.grad(), group_.rank());
    replace(i, mine);
  }
  take_step(optimizer_);
}

void Sharding::exchange(const std::vector<Split>& updated) {
  const Group::Call call(group_, "gather_parameters");
  SliceBucket bucket(group_);
  for (const Split& split : updated) {
    const std::int64_t pieces = split.parameter().nbytes() / (kExchangeBytes / 2) + 1;
    std::vector<std::vector<at::Tensor>> rounds(pieces);
    for (int rank = 0; rank < group_.size(); ++rank) {
      const auto parts = split.slice(split.parameter(), rank).tensor_split(pieces);
      for (std::int64_t i = 0; i < pieces; ++i) rounds[i].push_back(parts[i]);
    }
    for (const auto& round : rounds) bucket.add(round);
  }
  bucket.send();
}

}  // namespace accel::detail
