#include "training/modules.hpp"

#include <algorithm>
#include <set>
#include <stdexcept>
#include <unordered_set>

#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/stack.h>
#include <torch/nn/module.h>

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

/// Groups the names by the tensor that they refer to. Tied weights give a group of several names.
std::vector<std::vector<std::string>> group_tied(const StateDict& state) {
  std::vector<std::vector<std::string>> groups;
  std::multimap<const void*, std::size_t> by_memory;
  for (const auto& [name, tensor] : state) {
    auto [other, end] = by_memory.equal_range(tensor.const_data_ptr());
    while (other != end && !tensor.is_set_to(state.at(groups[other->second][0]))) ++other;
    if (other == end) {
      other = by_memory.emplace(tensor.const_data_ptr(), groups.size());
      groups.emplace_back();
    }
    groups[other->second].push_back(name);
  }
  return groups;
}

StateDict renamed(const StateDict& state, const LoadOptions& options) {
  StateDict result;
  for (const auto& [name, tensor] : state) {
    const std::string now = options.rename ? options.rename(name) : name;
    if (now.empty() || result.emplace(now, tensor).second) continue;
    throw std::invalid_argument("'" + name + "' is renamed to '" + now + "', as another tensor is");
  }
  return result;
}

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

LoadReport load_state_dict(const ModuleRef& model, const StateDict& state,
                           const LoadOptions& options) {
  const StateDict own = state_dict(model);
  const StateDict saved = renamed(state, options);
  LoadReport report = detail::check_fit(own, saved, options.strict);

  const auto memory_of = [](const at::Tensor& tensor) {
    return tensor.has_storage() ? tensor.storage().data() : nullptr;
  };
  std::set<const void*> own_memory;
  for (const auto& entry : own) own_memory.insert(memory_of(entry.second));
  StateDict sources;
  for (auto& names : group_tied(own)) {
    std::erase_if(names, [&](const auto& name) { return !saved.contains(name); });
    if (names.empty()) continue;
    const at::Tensor& first = saved.at(names[0]);
    for (const auto& name : names) {
      const at::Tensor& other = saved.at(name);
      if (other.is_same(first) ||
          detail::bytes_of(other.to(first)).equal(detail::bytes_of(first))) {
        continue;
      }
      throw std::runtime_error("'" + names[0] + "' and '" + name + "' are tied in the model, but " +
                               "were saved with different values; untie them, or leave one out");
    }
    // Clone a tensor to be loaded if it shares memory with the model. Loading could otherwise
    // overwrite it before it is read, as when two layers are swapped.
    sources[names[0]] =
        own_memory.contains(memory_of(first)) ? first.detach().clone() : first.detach();
  }
  for (const auto& [name, source] : sources) own.at(name).copy_(source);
  return report;
}

namespace detail {

std::vector<NamedTensor> parameters_of(const ModuleRef& model) {
  return each_once(model->named_parameters());
}

std::vector<NamedTensor> buffers_of(const ModuleRef& model) {
  return each_once(model->named_buffers());
}

void move_to(const ModuleRef& model, at::Device device) { model->to(device); }

LoadReport check_fit(const StateDict& own, const StateDict& saved, bool strict) {
  LoadReport report;
  for (const auto& names : group_tied(own)) {
    if (std::ranges::any_of(names, [&](const auto& name) { return saved.contains(name); }))
      continue;
    report.missing.insert(report.missing.end(), names.begin(), names.end());
  }
  std::string problems;
  for (const auto& [name, tensor] : saved) {
    if (!own.contains(name)) {
      report.unexpected.push_back(name);
    } else if (own.at(name).sizes() != tensor.sizes()) {
      problems += c10::str("\n  '", name, "' was saved with the shape ", tensor.sizes(),
                           ", but is now ", own.at(name).sizes());
    }
  }
  if (problems.empty() && (!strict || (report.missing.empty() && report.unexpected.empty()))) {
    return report;
  }
  if (!report.missing.empty()) problems += "\n  missing: " + c10::Join(", ", report.missing);
  if (!report.unexpected.empty()) {
    problems += "\n  unexpected: " + c10::Join(", ", report.unexpected);
  }
  throw std::runtime_error(
      "the saved weights do not fit the model (load_state_dict's options rename or leave out "
      "tensors):" +
      problems);
}

bool all_finite(const std::vector<at::Tensor>& tensors) {
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> real;
  for (const auto& each : tensors) {
    if (!each.is_floating_point() || each.element_size() == 1) continue;
    real.push_back(each.is_sparse() ? each._values() : each);
  }
  if (real.empty()) return true;
  // Try the norms first, which are quick and need no memory. A norm can overflow although every
  // element is finite, so if one is not finite, check each tensor's minimum and maximum instead.
  if (at::stack(at::_foreach_norm(real)).isfinite().all().item<bool>()) return true;
  return std::ranges::all_of(real, [](const at::Tensor& each) {
    return each.numel() == 0 || (each.max().isfinite() & each.min().isfinite()).item<bool>();
  });
}

bool is_finite(const ModuleRef& model) {
  const auto has_nan = [](const NamedTensor& buffer) {
    const at::Tensor& each = buffer.tensor;
    return each.is_floating_point() && each.element_size() > 1 && each.numel() > 0 &&
           each.max().isnan().item<bool>();
  };
  return all_finite(model->parameters()) && std::ranges::none_of(buffers_of(model), has_nan);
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
