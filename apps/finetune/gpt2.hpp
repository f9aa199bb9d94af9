// GPT-2, with the names and shapes under which its weights are published.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/normalization.h>

namespace finetune {

namespace nn = torch::nn;
using torch::Tensor;

struct Config {
  std::int64_t vocabulary, positions, width, heads, layers;
  double epsilon, dropout;
};

/// A linear layer whose weight is stored as inputs × outputs.
struct Projection : nn::Module {
  Projection(std::int64_t inputs, std::int64_t outputs)
      : weight(register_parameter("weight", torch::zeros({inputs, outputs}))),
        bias(register_parameter("bias", torch::zeros({outputs}))) {}

  Tensor forward(const Tensor& x) const { return torch::linear(x, weight.t(), bias); }

  Tensor weight, bias;
};

inline nn::LayerNorm layer_norm(const Config& config) {
  return nn::LayerNorm(nn::LayerNormOptions({config.width}).eps(config.epsilon));
}

struct Block : nn::Module {
  explicit Block(const Config& c)
      : config(c),
        ln_1(register_module("ln_1", layer_norm(c))),
        ln_2(register_module("ln_2", layer_norm(c))) {
    const auto attn = register_module("attn", std::make_shared<nn::Module>());
    const auto mlp = register_module("mlp", std::make_shared<nn::Module>());
    qkv = attn->register_module("c_attn", std::make_shared<Projection>(c.width, 3 * c.width));
    mix = attn->register_module("c_proj", std::make_shared<Projection>(c.width, c.width));
    up = mlp->register_module("c_fc", std::make_shared<Projection>(c.width, 4 * c.width));
    down = mlp->register_module("c_proj", std::make_shared<Projection>(4 * c.width, c.width));
  }

  Tensor forward(Tensor x) {
    const double dropout = is_training() ? config.dropout : 0;
    // Queries, keys and values, each as batch × head × position × feature.
    const Tensor parts =
        qkv->forward(ln_1(x)).unflatten(2, {3, config.heads, -1}).permute({2, 0, 3, 1, 4});
    const Tensor heads = torch::scaled_dot_product_attention(parts[0], parts[1], parts[2], {},
                                                             dropout, /*is_causal=*/true);
    x = x + torch::dropout(mix->forward(heads.transpose(1, 2).flatten(2)), dropout, true);
    const Tensor hidden = torch::gelu(up->forward(ln_2(x)), "tanh");
    return x + torch::dropout(down->forward(hidden), dropout, true);
  }

  Config config;
  nn::LayerNorm ln_1, ln_2;
  std::shared_ptr<Projection> qkv, mix, up, down;
};

struct Gpt2 : nn::Module {
  explicit Gpt2(const Config& c) : config(c) {
    const auto body = register_module("transformer", std::make_shared<nn::Module>());
    wte = body->register_module("wte", nn::Embedding(c.vocabulary, c.width));
    wpe = body->register_module("wpe", nn::Embedding(c.positions, c.width));
    body->register_module("h", blocks);
    for (std::int64_t i = 0; i < c.layers; ++i) blocks->push_back(std::make_shared<Block>(c));
    ln_f = body->register_module("ln_f", layer_norm(c));
    // The output layer shares the token embedding's weight, so register that tensor under both
    // names.
    register_module("lm_head", std::make_shared<nn::Module>())
        ->register_parameter("weight", wte->weight);
  }

  /// Returns the mean cross-entropy of predicting each token from the tokens before it in its row.
  Tensor loss(const Tensor& tokens) {
    const Tensor inputs = tokens.slice(1, 0, -1);
    Tensor x = wte(inputs) + wpe->weight.slice(0, 0, inputs.size(1));
    x = torch::dropout(x, config.dropout, is_training());
    for (const auto& block : *blocks) x = block->as<Block>()->forward(x);
    const Tensor logits = torch::linear(ln_f(x), wte->weight);
    return torch::cross_entropy_loss(logits.flatten(0, 1), tokens.slice(1, 1).flatten());
  }

  Config config;
  nn::Embedding wte{nullptr}, wpe{nullptr};
  nn::ModuleList blocks;
  nn::LayerNorm ln_f{nullptr};
};

}  // namespace finetune
