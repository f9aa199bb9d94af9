#include "training/modules.hpp"

#include <sstream>
#include <stdexcept>
#include <unordered_set>

#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>
#include <torch/optim/schedulers/lr_scheduler.h>
#include <torch/serialize/archive.h>

#include "bytes.hpp"

namespace accel {
namespace {

using TensorDict = torch::OrderedDict<std::string, at::Tensor>;

std::vector<detail::NamedTensor> each_once(const TensorDict& tensors) {
  std::vector<detail::NamedTensor> unique;
  std::unordered_set<const c10::TensorImpl*> seen;
  for (const auto& item : tensors) {
    if (item->defined() && seen.insert(item->unsafeGetTensorImpl()).second) {
      unique.push_back({item.key(), *item});
    }
  }
  return unique;
}

/// LibTorch's schedulers cannot be serialised, and show their position only to subclasses.
struct Schedule : torch::optim::LRScheduler {
  static constexpr auto kSteps = &Schedule::step_count_;
};

}  // namespace

StateDict state_dict(const ModuleRef& model) {
  StateDict state;
  for (const auto& tensors : {model->named_parameters(), model->named_buffers()}) {
    for (const auto& item : tensors) {
      if (item->defined()) state[item.key()] = item->detach();
    }
  }
  return state;
}

void load_state_dict(const ModuleRef& model, const StateDict& state) {
  const StateDict own = state_dict(model);
  for (const auto& [name, tensor] : own) {
    if (!state.contains(name)) throw std::runtime_error("the saved model has no '" + name + "'");
    if (state.at(name).sizes() != tensor.sizes()) {
      throw std::runtime_error(c10::str("'", name, "' was saved with the shape ",
                                        state.at(name).sizes(), ", but is now ", tensor.sizes()));
    }
  }
  for (const auto& entry : state) {
    if (own.contains(entry.first)) continue;
    throw std::runtime_error("the saved model has '" + entry.first + "', and this one does not");
  }
  for (const auto& [name, tensor] : own) tensor.copy_(state.at(name).detach());
}

namespace detail {

std::vector<NamedTensor> parameters_of(const ModuleRef& model) {
  return each_once(model->named_parameters());
}

std::vector<NamedTensor> buffers_of(const ModuleRef& model) {
  return each_once(model->named_buffers());
}

void move_to(const ModuleRef& model, at::Device device) { model->to(device); }

StateDict state_of(const torch::optim::Optimizer& optimizer) {
  torch::serialize::OutputArchive archive;
  optimizer.save(archive);
  std::ostringstream bytes;
  archive.save_to(bytes);
  return {{"archive", borrow_bytes(bytes.view()).clone()}};
}

void load_state(torch::optim::Optimizer& optimizer, const StateDict& state, at::Device device) {
  const auto bytes = view_of(state.at("archive"));
  torch::serialize::InputArchive archive;
  archive.load_from(bytes.data(), bytes.size(), device);
  optimizer.state().clear();
  try {
    optimizer.load(archive);
  } catch (const c10::Error& error) {
    throw std::runtime_error(c10::str("the saved optimizer is of another kind, or had other ",
                                      "parameters (", error.what_without_backtrace(), ")"));
  }
}

StateDict state_of(const torch::optim::LRScheduler& scheduler) {
  return {{"steps", at::scalar_tensor(std::int64_t{scheduler.*Schedule::kSteps}, at::kLong)}};
}

void load_state(torch::optim::LRScheduler& scheduler, const StateDict& state) {
  scheduler.*Schedule::kSteps = state.at("steps").item<std::int64_t>();
}

void nest(StateDict& whole, const std::string& name, const StateDict& part) {
  for (const auto& [key, tensor] : part) whole[name + "/" + key] = tensor;
}

StateDict unnest(const StateDict& whole, const std::string& name) {
  StateDict part;
  for (const auto& [key, tensor] : whole) {
    if (key.starts_with(name + "/")) part[key.substr(name.size() + 1)] = tensor;
  }
  return part;
}

}  // namespace detail
}  // namespace accel
