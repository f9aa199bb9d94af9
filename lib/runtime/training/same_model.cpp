#include "training/same_model.hpp"

#include <algorithm>
#include <stdexcept>

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/stack.h>
#include <torch/nn/module.h>

namespace accel::detail {
namespace {

constexpr std::int64_t kSamples = 63;
/// The relative difference allowed between the ranks' copies of a weight, since their processors
/// may round an optimizer update differently.
constexpr double kTolerance = 1e-4;

/// Returns the tensor's norm and evenly spaced samples of its values, as a row of fixed length.
at::Tensor fingerprint(const at::Tensor& tensor) {
  const at::Tensor flat = tensor.detach().reshape({-1});
  const at::Tensor samples = flat.slice(0, 0, flat.numel(), flat.numel() / kSamples + 1);
  const bool has_norm = flat.is_floating_point() && flat.element_size() > 1;
  const at::Tensor norm = has_norm ? at::linalg_vector_norm(flat) : flat.new_zeros({});
  const at::Tensor all = at::cat({norm.view({1}), samples});
  const at::Tensor real = (all.is_complex() ? all.abs() : all).to(at::kDouble).nan_to_num(0, 0, 0);
  return at::constant_pad_nd(real, {0, kSamples - samples.numel()});
}

[[noreturn]] void refuse(const std::string& name, const char* change) {
  throw std::logic_error(c10::str("'", name, "' was ", change, " after the model was prepared; ",
                                  "change the model first, then make the optimizer and prepare"));
}

template <typename Known>
void require_same_objects(const std::vector<NamedTensor>& now, const std::vector<Known>& before,
                          const auto& named) {
  for (std::size_t i = 0; i < std::max(now.size(), before.size()); ++i) {
    if (i == before.size()) refuse(now[i].name, "added");
    const NamedTensor& known = std::invoke(named, before[i]);
    if (i == now.size()) refuse(known.name, "removed");
    if (now[i].tensor.is_same(known.tensor)) continue;
    refuse(now[i].name, now[i].name == known.name ? "replaced" : "added or moved");
  }
}

}  // namespace

void require_same_layout(Group& group, const std::vector<NamedTensor>& tensors) {
  std::vector<std::string> lines;
  lines.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    lines.push_back(c10::str(name, " is ", describe(tensor),
                             tensor.is_contiguous() ? "" : c10::str(", strided ", tensor.strides()),
                             tensor.requires_grad() ? "" : ", not trained"));
  }
  const std::string mine = c10::Join("\n", lines) + "\n";
  const std::string theirs = group.broadcast(mine);
  // Find the first line in which any rank differs from rank 0.
  const auto differs = std::ranges::mismatch(mine, theirs).in1;
  const auto line = mine == theirs ? INT64_MAX : std::count(mine.begin(), differs, '\n');
  const at::Tensor first = at::scalar_tensor(std::int64_t{line}, at::kLong);
  group.all_reduce(first, Reduction::min);
  if (const auto at = first.item<std::int64_t>(); at != INT64_MAX) {
    group.require_same(at < std::ssize(lines) ? lines[at] : "has no more tensors",
                       "every rank must prepare the same model");
  }
}

void require_same_values(Group& group, const std::vector<NamedTensor>& tensors) {
  std::vector<at::Tensor> rows;
  rows.reserve(tensors.size());
  for (const auto& each : tensors) rows.push_back(fingerprint(each.tensor));
  const at::Tensor mine = at::stack(rows).cpu();
  const at::Tensor extremes = at::stack({mine, -mine});
  group.all_reduce(extremes, Reduction::max);

  const at::Tensor spread = extremes.sum(0);
  at::Tensor scale = extremes.abs().amax(0);
  // Measure the ranks' difference in each sampled weight against the largest one sampled from the
  // same tensor, and not against the weight itself, which may be near zero.
  scale.slice(1, 1).copy_(scale.slice(1, 1).amax(1, /*keepdim=*/true));
  const at::Tensor differing = spread.gt(scale * kTolerance).any(1).nonzero();
  if (differing.numel() == 0) return;
  throw std::logic_error("the ranks have different values in '" +
                         tensors[differing[0].item<std::int64_t>()].name +
                         "'; load or change weights before prepare, or alike on every rank");
}

ModelWatch::ModelWatch(const ModuleRef& model) : model_(model), buffers_(buffers_of(model)) {
  for (const NamedTensor& each : parameters_of(model)) {
    const at::Tensor& tensor = each.tensor;
    parameters_.push_back({each, tensor.sizes().vec(), tensor.scalar_type(), tensor.device()});
  }
  for (const auto& layer : model->named_modules("", /*include_self=*/false)) {
    held_.emplace(layer.key() + ".", layer.value());
  }
  std::erase_if(held_, [](const auto& layer) { return layer.second.use_count() < 2; });
}

void ModelWatch::require_held(const std::string& parameter) const {
  for (const auto& [prefix, layer] : held_) {
    if (parameter.starts_with(prefix) && layer.use_count() < 2) refuse(parameter, "replaced");
  }
}

void ModelWatch::require_unchanged() const {
  require_same_objects(parameters_of(model_), parameters_, &Known::named);
  require_same_objects(buffers_of(model_), buffers_, std::identity());
  for (const Known& known : parameters_) {
    const auto& [name, tensor] = known.named;
    if (tensor.sizes() != known.shape) refuse(name, "reshaped");
    if (tensor.scalar_type() != known.type) refuse(name, "given another type");
    if (tensor.device() != known.device) refuse(name, "moved to another device");
  }
}

bool ModelWatch::unusual_writes() {
  bool moved = false;
  std::int64_t writes = 0;
  for (Known& known : parameters_) {
    const at::Tensor& tensor = known.named.tensor;
    writes += tensor._version() - std::exchange(known.version, tensor._version());
    moved |= std::exchange(known.memory, tensor.const_data_ptr()) != tensor.const_data_ptr();
  }
  return std::exchange(writes_, writes) != writes || moved;
}

}  // namespace accel::detail
