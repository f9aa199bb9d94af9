#include "training/backward.hpp"

#include <algorithm>
#include <mutex>
#include <stdexcept>
#include <string_view>
#include <typeinfo>
#include <unordered_set>

#include <ATen/ops/full_like.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/variable.h>

namespace accel::detail {
namespace {

namespace autograd = torch::autograd;
using Nodes = std::unordered_set<const autograd::Node*>;

std::mutex models_mutex;
std::vector<const Backward*> models;

/// True if the node is the program's own autograd Function, whose backward may reach parameters
/// that the graph does not show. This tests the mangled name, because demangling every node in
/// every pass would be slow.
bool is_custom(const autograd::Node& node) {
  const std::string_view name = typeid(node).name();
  return !name.starts_with("N5torch8autograd") || name.starts_with("N5torch8autograd7CppNode");
}

struct Graph {
  Nodes leaves;
  autograd::edge_list custom;
};

Graph explore(const autograd::Edge& root) {
  Graph graph;
  Nodes seen;
  for (std::vector<const autograd::Edge*> open{&root}; !open.empty();) {
    const autograd::Edge& edge = *open.back();
    open.pop_back();
    const autograd::Node* node = edge.function.get();
    if (!node || !seen.insert(node).second) continue;
    if (node->next_edges().empty()) graph.leaves.insert(node);
    if (is_custom(*node)) graph.custom.push_back(edge);
    for (const auto& next : node->next_edges()) open.push_back(&next);
  }
  return graph;
}

}  // namespace

Backward::Backward(const std::vector<at::Tensor>& parameters) : parameters_(parameters) {
  const std::scoped_lock lock(models_mutex);
  models.push_back(this);
}

Backward::~Backward() {
  const std::scoped_lock lock(models_mutex);
  std::erase(models, this);
}

std::vector<at::Tensor> Backward::others_parameters() const {
  std::unordered_set<const c10::TensorImpl*> seen;
  for (const auto& own : parameters_) seen.insert(own.unsafeGetTensorImpl());
  std::vector<at::Tensor> others;
  const std::scoped_lock lock(models_mutex);
  for (const Backward* model : models) {
    for (const auto& each : model->parameters_) {
      if (seen.insert(each.unsafeGetTensorImpl()).second) others.push_back(each);
    }
  }
  return others;
}

bool Backward::run(const at::Tensor& loss, double weight) const {
  if (!loss.requires_grad()) {
    throw std::invalid_argument(
        "the loss depends on no parameter that is trained; compute it outside any NoGradGuard, or "
        "return Loss::none()");
  }
  const autograd::Edge root = autograd::impl::gradient_edge(loss);
  Graph graph = explore(root);

  // Give autograd this model's parameters as `targets`, so that it runs only the nodes that lead to
  // them. In a GAN, that keeps the generator's loss out of the discriminator's gradients. Custom
  // autograd Functions are targets too, because they may recompute layers of this model.
  autograd::edge_list targets = graph.custom;
  for (const auto& parameter : parameters_) {
    if (!parameter.requires_grad()) continue;
    targets.push_back(autograd::impl::gradient_edge(parameter));
    graph.leaves.erase(targets.back().function.get());
  }
  // A custom Function may belong to another model. That model still needs the graph for its own
  // backward pass, and its gradients must not change, so they are put aside during this pass.
  const bool keep_graph = !graph.custom.empty() && !graph.leaves.empty();
  std::vector<std::pair<at::Tensor, at::Tensor>> put_aside;
  const auto put_back = c10::make_scope_exit([&] {
    for (auto& [parameter, gradient] : put_aside) parameter.mutable_grad() = std::move(gradient);
  });
  if (!graph.custom.empty() || !graph.leaves.empty()) {
    for (const auto& other : others_parameters()) {
      graph.leaves.erase(autograd::impl::try_get_grad_accumulator(other).get());
      put_aside.emplace_back(other, std::exchange(other.mutable_grad(), at::Tensor()));
    }
  }

  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  autograd::Engine::get_default_engine().execute({root}, {at::full_like(loss, weight)}, keep_graph,
                                                 /*create_graph=*/false, /*accumulate_grad=*/true,
                                                 targets);
  return !graph.leaves.empty();
}

}  // namespace accel::detail
