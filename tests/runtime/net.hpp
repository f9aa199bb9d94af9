// A small model for the training tests, and a reference training step in plain LibTorch.
#pragma once

#include <torch/nn/modules/linear.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/sgd.h>

#include "runtime/support.hpp"

using torch::Tensor;
using torch::nn::Linear;

inline constexpr int kWidth = 4;

/// A model with four kinds of layer: one used twice, one frozen, one that only some samples reach,
/// and one that is never used.
struct Net : torch::nn::Module {
  explicit Net(std::uint64_t seed, torch::ScalarType type = torch::kDouble) {
    torch::manual_seed(seed);
    for (auto [name, layer] : {std::pair{"frozen", &frozen},
                               {"shared", &shared},
                               {"rare", &rare},
                               {"unused", &unused}}) {
      *layer = register_module(name, Linear(kWidth, kWidth));
    }
    register_module("shared_again", shared);
    frozen->weight.set_requires_grad(false);
    to(acc().device(), type);
  }

  Tensor loss(const Tensor& x, const Tensor& y) {
    Tensor out = shared(shared(frozen(x)).tanh());
    const Tensor is_rare = x.narrow(1, 0, 1) > 1;
    if (is_rare.any().item<bool>()) out = out + rare(x) * is_rare;
    return torch::mse_loss(out, y);
  }

  std::vector<Tensor> distinct() const {
    return {frozen->weight, frozen->bias, shared->weight, shared->bias,
            rare->weight,   rare->bias,   unused->weight, unused->bias};
  }

  Linear frozen{nullptr}, shared{nullptr}, rare{nullptr}, unused{nullptr};
};

/// Returns an SGD that shows the difference between a zero gradient and no gradient: momentum and
/// weight decay move the parameter only in the first case.
inline torch::optim::SGD sgd(const Net& net) {
  return torch::optim::SGD(net.distinct(),
                           torch::optim::SGDOptions(0.1).momentum(0.9).weight_decay(0.01));
}

/// Returns random samples that are the same on every rank.
inline Tensor samples(std::int64_t count, std::uint64_t seed,
                      torch::ScalarType type = torch::kDouble) {
  torch::manual_seed(seed);
  return torch::randn({count, kWidth}).to(acc().device(), type);
}

inline double distance(Net& one, Net& other) {
  const auto flat = [](Net& net) {
    std::vector<Tensor> parts;
    for (const auto& parameter : net.distinct()) parts.push_back(parameter.flatten());
    return torch::cat(parts);
  };
  return (flat(one) - flat(other)).abs().max().item<double>();
}

/// Takes the reference step: one process, one large batch, and plain LibTorch.
inline void plain_step(Net& net, torch::optim::Optimizer& optimizer, const Tensor& x,
                       const Tensor& y, double clip_norm = 0) {
  optimizer.zero_grad();
  net.loss(x, y).backward();
  if (clip_norm > 0) torch::nn::utils::clip_grad_norm_(net.distinct(), clip_norm);
  optimizer.step();
}

inline bool is_last_rank() { return acc().rank() == acc().world_size() - 1; }
