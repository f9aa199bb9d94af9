#include "optim/state.hpp"

#include <set>
#include <sstream>
#include <stdexcept>
#include <unordered_map>

#include <ATen/ops/scalar_tensor.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/overloaded.h>
#include <torch/optim/schedulers/lr_scheduler.h>
#include <torch/serialize/archive.h>

#include "bytes.hpp"
#include "optim/kinds.hpp"
#include "training/modules.hpp"

namespace accel::detail {
namespace {

using torch::optim::Optimizer;
using torch::serialize::InputArchive;

/// Gives access to a scheduler's step count. LibTorch cannot serialise schedulers, and the count is
/// a protected member.
struct Schedule : torch::optim::LRScheduler {
  static constexpr auto kSteps = &Schedule::step_count_;
};

[[noreturn]] void refuse(const std::string& difference) {
  throw std::runtime_error("the saved optimizer " + difference +
                           "; make it as before, or track only the model to start it afresh");
}

std::string group_prefix(std::size_t number) { return c10::str("groups/", number, "/"); }

void write_fields(StateDict& state, const std::string& prefix, const Fields& fields) {
  const auto to_tensor =
      c10::overloaded([](at::Tensor* tensor) { return *tensor; },
                      []<typename Number>(Number* number) {
                        return at::scalar_tensor(*number, c10::CppTypeToScalarType<Number>::value);
                      });
  for (const auto& [name, field] : fields) {
    if (at::Tensor value = std::visit(to_tensor, field); value.defined()) {
      state[prefix + name] = std::move(value);
    }
  }
}

/// Sets the fields from `state`, and returns true if `state` had any of them.
bool read_fields(const StateDict& state, const std::string& prefix, const Fields& fields) {
  bool any = false;
  for (const auto& [name, field] : fields) {
    const auto found = state.find(prefix + name);
    if (found == state.end()) continue;
    const at::Tensor& value = found->second;
    std::visit(c10::overloaded([&](at::Tensor* tensor) { *tensor = value; },
                               [&]<typename Number>(Number* to) { *to = value.item<Number>(); }),
               field);
    any = true;
  }
  return any;
}

/// Inserts the dummy tensor `stand_in` into the optimizer's parameters wherever the saved `archive`
/// repeats a parameter. An archive lists tied weights more than once, while this optimizer has each
/// only once, and LibTorch matches parameters by position.
void add_stand_ins(Optimizer& optimizer, InputArchive& archive, const at::Tensor& stand_in) {
  InputArchive groups;
  if (!archive.try_read("param_groups", groups)) return;
  std::set<std::string> seen;
  for (std::size_t i = 0; i < optimizer.param_groups().size(); ++i) {
    auto& parameters = optimizer.param_groups()[i].params();
    InputArchive group;
    if (!groups.try_read(c10::str("param_groups/", i), group)) return;
    c10::IValue key;
    for (std::size_t at = 0; group.try_read(c10::str("params/", at), key); ++at) {
      if (seen.insert(key.toStringRef()).second || at > parameters.size()) continue;
      parameters.insert(parameters.begin() + at, stand_in);
    }
  }
}

void load_archive(Optimizer& optimizer, std::string_view bytes, at::Device device) {
  const at::Tensor stand_in = at::empty({0});
  const auto remove_stand_ins = c10::make_scope_exit([&] {
    optimizer.state().erase(stand_in.unsafeGetTensorImpl());
    for (auto& group : optimizer.param_groups()) {
      std::erase_if(group.params(), [&](const auto& each) { return each.is_same(stand_in); });
    }
  });
  try {
    InputArchive archive;
    archive.load_from(bytes.data(), bytes.size(), device);
    add_stand_ins(optimizer, archive, stand_in);
    optimizer.state().clear();
    optimizer.load(archive);
  } catch (const c10::Error& error) {
    refuse(c10::str("is of another kind, or had other parameters (", error.what_without_backtrace(),
                    ")"));
  }
}

}  // namespace

void remove_repeats(Optimizer& optimizer) {
  std::unordered_map<const c10::TensorImpl*, const void*> homes;
  for (auto& group : optimizer.param_groups()) {
    std::vector<at::Tensor> once;
    for (const at::Tensor& parameter : group.params()) {
      const auto [home, is_new] = homes.emplace(parameter.unsafeGetTensorImpl(), &group);
      if (is_new) once.push_back(parameter);
      if (home->second == &group) continue;
      throw std::invalid_argument("a parameter, " + describe(parameter) + ", is in two of the " +
                                  "optimizer's groups, as tied weights may be; leave it in one");
    }
    group.params() = std::move(once);
  }
}

void move_state_to_parameters(Optimizer& optimizer) {
  for (const auto& group : optimizer.param_groups()) {
    for (const auto& parameter : group.params()) {
      for (at::Tensor* tensor : state_tensors(optimizer, parameter)) {
        *tensor = tensor->to(parameter.device(), parameter.scalar_type());
      }
    }
  }
}

OptimizerState::OptimizerState(Optimizer& optimizer, const ModuleRef* model,
                               const Sharding* sharding)
    : optimizer_(optimizer), sharding_(sharding) {
  if (!sharding && Sharding::covers(optimizer)) {
    throw std::logic_error("each rank has only a share of this optimizer; track its Trainer");
  }
  remove_repeats(optimizer);
  std::unordered_map<const c10::TensorImpl*, std::string> names;
  if (model) {
    for (auto& [name, tensor] : parameters_of(*model)) names[tensor.unsafeGetTensorImpl()] = name;
  }
  for (const auto& group : optimizer.param_groups()) {
    for (const auto& parameter : group.params()) {
      const auto name = names.find(parameter.unsafeGetTensorImpl());
      const std::string key = name != names.end() ? name->second : c10::str(parameters_.size());
      parameters_.emplace_back("state/" + key + "/", parameter);
    }
  }
}

StateDict OptimizerState::tensors() const {
  const OptimizerKind* kind = kind_of(optimizer_);
  if (!kind) {
    torch::serialize::OutputArchive archive;
    optimizer_.save(archive);
    std::ostringstream bytes;
    archive.save_to(bytes);
    return {{"archive", borrow_bytes(bytes.view()).clone()}};
  }
  if (sharding_) sharding_->trim();
  StateDict state{{"kind", borrow_bytes(kind->name).clone()}};
  for (std::size_t i = 0; auto& group : optimizer_.param_groups()) {
    state[group_prefix(i) + "size"] = at::scalar_tensor(std::ssize(group.params()), at::kLong);
    write_fields(state, group_prefix(i++), kind->option_fields(group.options()));
  }
  for (const auto& [prefix, parameter] : parameters_) {
    const auto found = optimizer_.state().find(parameter.unsafeGetTensorImpl());
    if (found == optimizer_.state().end()) continue;
    write_fields(state, prefix, kind->state_fields(*found->second));
  }
  return state;
}

Splits OptimizerState::splits() const {
  Splits splits;
  if (!sharding_) return splits;
  const OptimizerKind* kind = kind_of(optimizer_);
  const std::vector<Split> all = sharding_->splits();
  const auto example = kind->make_state();
  for (const auto& [name, field] : kind->state_fields(*example)) {
    if (!std::holds_alternative<at::Tensor*>(field)) continue;
    for (std::size_t i = 0; i < all.size(); ++i)
      splits.emplace(parameters_[i].first + name, all[i]);
  }
  return splits;
}

StateDict OptimizerState::targets(const StateDict& shapes) const {
  StateDict targets;
  if (!shapes.contains("kind") || !kind_of(optimizer_)) return targets;
  // Read into the current state's memory, so that a resume needs no room for two copies.
  const StateDict present = tensors();
  for (const auto& [prefix, parameter] : parameters_) {
    const at::Tensor like = sharding_ ? sharding_->slice(parameter) : parameter.detach();
    for (auto saved = shapes.lower_bound(prefix);
         saved != shapes.end() && saved->first.starts_with(prefix); ++saved) {
      const auto& [key, shape] = *saved;
      if (key == prefix + "step") continue;
      if (shape.sizes() != parameter.sizes()) {
        refuse(c10::str("has ", key, " in the shape ", shape.sizes(), ", not ", parameter.sizes()));
      }
      const bool fits = present.contains(key) && present.at(key).sizes() == like.sizes();
      targets[key] = fits ? present.at(key) : at::empty_like(like);
    }
  }
  return targets;
}

void OptimizerState::require_fit(const StateDict& state) const {
  const OptimizerKind* kind = kind_of(optimizer_);
  const std::string_view saved_kind = view_of(state.at("kind"));
  if (!kind || kind->name != saved_kind) refuse(c10::str("is of another kind, ", saved_kind));

  std::vector<std::int64_t> saved_sizes;
  while (state.contains(group_prefix(saved_sizes.size()) + "size")) {
    saved_sizes.push_back(state.at(group_prefix(saved_sizes.size()) + "size").item<std::int64_t>());
  }
  std::vector<std::int64_t> sizes;
  for (const auto& group : optimizer_.param_groups()) sizes.push_back(std::ssize(group.params()));
  if (saved_sizes != sizes) {
    refuse(c10::str("had groups of ", at::IntArrayRef(saved_sizes), " parameters, not ",
                    at::IntArrayRef(sizes)));
  }

  std::set<std::string_view> prefixes;
  for (const auto& each : parameters_) prefixes.insert(each.first);
  for (const auto& entry : state) {
    const std::string_view key = entry.first;
    if (!key.starts_with("state/") || prefixes.contains(key.substr(0, key.rfind('/') + 1)))
      continue;
    refuse(c10::str("has ", key, ", of a parameter that this one lacks"));
  }
}

void OptimizerState::load(const StateDict& state) const {
  if (state.contains("archive")) {
    const at::Device device = parameters_.empty() ? at::kCPU : parameters_[0].second.device();
    load_archive(optimizer_, view_of(state.at("archive")), device);
  } else {
    if (!state.contains("kind")) refuse("is missing");
    require_fit(state);
    const OptimizerKind* kind = kind_of(optimizer_);
    for (std::size_t i = 0; auto& group : optimizer_.param_groups()) {
      read_fields(state, group_prefix(i++), kind->option_fields(group.options()));
    }
    optimizer_.state().clear();
    for (const auto& [prefix, parameter] : parameters_) {
      auto own = kind->make_state();
      if (!read_fields(state, prefix, kind->state_fields(*own))) continue;
      optimizer_.state()[parameter.unsafeGetTensorImpl()] = std::move(own);
    }
  }
  if (sharding_) sharding_->trim();
  move_state_to_parameters(optimizer_);
}

StateDict state_of(const torch::optim::LRScheduler& scheduler) {
  return {{"steps", at::scalar_tensor(std::int64_t{scheduler.*Schedule::kSteps}, at::kLong)}};
}

void load_state(torch::optim::LRScheduler& scheduler, const StateDict& state) {
  scheduler.*Schedule::kSteps = state.at("steps").item<std::int64_t>();
}

}  // namespace accel::detail
