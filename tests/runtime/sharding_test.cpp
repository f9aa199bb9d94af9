// Tests the sharded optimizer, and its state in checkpoints.
#include <sstream>

#include <torch/optim.h>
#include <torch/serialize.h>

#include "runtime/folder.hpp"

namespace optim = torch::optim;
using torch::Tensor;

namespace {

using MakeOptimizer = std::function<std::unique_ptr<optim::Optimizer>(std::vector<Tensor>)>;

template <typename Optimizer, typename Options>
MakeOptimizer with(const Options& options) {
  return [=](const auto& parameters) { return std::make_unique<Optimizer>(parameters, options); };
}

const std::vector<MakeOptimizer> kOptimizers{
    with<optim::AdamW>(optim::AdamWOptions(0.01).amsgrad(true)),
    with<optim::Adam>(optim::AdamOptions(0.01).weight_decay(0.1)),
    with<optim::SGD>(optim::SGDOptions(0.01).momentum(0.9).nesterov(true)),
    with<optim::RMSprop>(optim::RMSpropOptions(0.01).momentum(0.5).centered(true)),
    with<optim::Adagrad>(optim::AdagradOptions(0.01).initial_accumulator_value(0.1).lr_decay(0.1)),
};

/// A model with parameters of awkward sizes, types and layouts. One parameter is tied, and one is
/// used only in some steps.
struct Odd : torch::nn::Module {
  explicit Odd(std::int64_t rows) {
    torch::manual_seed(0);
    const Tensor large = register_parameter("large", torch::randn({rows, 13}));
    register_parameter("tied", large);
    register_parameter("scalar", torch::randn({}));
    register_parameter("double", torch::randn({129}, torch::kDouble));
    register_parameter("channels",
                       torch::randn({3, 4, 5, 6}).to(torch::MemoryFormat::ChannelsLast));
    register_parameter("frozen", torch::randn({70}), /*requires_grad=*/false);
    register_parameter("rare", torch::randn({70}));
  }
};

struct Run {
  Run(const MakeOptimizer& make, bool sharded, std::int64_t rows = 101)
      : model(rows),
        optimizer(make(model.parameters())),
        trainer(acc().prepare(model, *optimizer, {.clip_norm = 9, .shard_optimizer = sharded})) {}

  void train(int steps) {
    while (steps-- > 0) {
      trainer.step([&] {
        Tensor loss = torch::zeros({}, acc().device());
        for (const auto& each : model.named_parameters()) {
          if (each.key() == "rare" && trainer.updates() % 2 == 0) continue;
          loss = loss + (*each * (acc().rank() + 1)).sin().sum();
        }
        return loss;
      });
    }
  }

  /// True if both runs have the same weights. LibTorch's threads divide a large tensor at varying
  /// places, which changes the last bit of a few elements.
  bool matches(Run& other) {
    const accel::StateDict theirs = accel::state_dict(other.model);
    return std::ranges::all_of(accel::state_dict(model), [&](const auto& each) {
      return each.second.allclose(theirs.at(each.first), 1e-6, 1e-7);
    });
  }

  std::int64_t state_elements() const {
    std::int64_t count = 0;
    for (const auto& [name, tensor] : trainer.state()) {
      if (name.starts_with("optimizer/state/") && !name.ends_with("/step")) count += tensor.numel();
    }
    return count;
  }

  Odd model;
  std::unique_ptr<optim::Optimizer> optimizer;
  accel::Trainer trainer;
};

}  // namespace

TEST_CASE(
    "a sharded optimizer gives the unsharded results, with a share of the state on each rank") {
  for (const auto& make : kOptimizers) {
    Run whole(make, false);
    Run sharded(make, true);
    whole.train(4);
    sharded.train(4);
    CHECK(sharded.matches(whole));
    CHECK(same_on_all_ranks(accel::state_dict(sharded.model)));
    const Tensor shares = acc().gather(torch::tensor(sharded.state_elements()));
    CHECK(shares.sum().item<std::int64_t>() == whole.state_elements());
    CHECK(shares.max().item<double>() < 1.4 * whole.state_elements() / acc().world_size());
  }
}

TEST_CASE_METHOD(CleanFolder, "a run resumes sharded or not, however it was saved") {
  const auto check = [](const MakeOptimizer& make, bool before, bool after, std::int64_t rows) {
    const CleanFolder fresh;
    Run first(make, before, rows);
    Run second(make, after, rows);
    accel::Checkpoints saving(acc(), kFolder);
    accel::Checkpoints loading(acc(), kFolder);
    saving.track("model", first.trainer);
    loading.track("model", second.trainer);
    first.train(2);
    saving.save();
    loading.resume();
    first.train(2);
    second.train(2);
    CHECK(second.matches(first));
  };
  for (const auto& make : kOptimizers) {
    check(make, true, false, 101);
    check(make, false, true, 101);
  }
  // This tensor is larger than the pieces in which files are written and slices are exchanged.
  check(kOptimizers[2], true, true, 200'003);
}

TEST_CASE("an optimizer's archive from format 1 opens, with tied weights and into shards") {
  Run unbroken(kOptimizers[0], false);
  unbroken.train(2);
  auto& listed = unbroken.optimizer->param_groups()[0].params();
  listed.insert(listed.begin() + 1, listed[0]);
  std::ostringstream archive;
  torch::save(*unbroken.optimizer, archive);
  listed.erase(listed.begin() + 1);
  accel::StateDict state = unbroken.trainer.state();
  std::erase_if(state, [](const auto& each) { return each.first.starts_with("optimizer/"); });
  std::string bytes = archive.str();
  state["optimizer/archive"] = torch::from_blob(bytes.data(), {std::ssize(bytes)}, torch::kByte);

  Run resumed(kOptimizers[0], true);
  accel::load_state_dict(resumed.model, accel::state_dict(unbroken.model));
  resumed.trainer.load_state(state);
  unbroken.train(2);
  resumed.train(2);
  CHECK(resumed.matches(unbroken));
}

TEST_CASE_METHOD(CleanFolder, "what cannot be sharded or loaded is refused") {
  struct Own : optim::Adam {
    using Adam::Adam;
  };
  CHECK_CONTAINS(error_of([] { Run(with<Own>(optim::AdamOptions()), true); }), "SGD, Adam, AdamW");

  Run adam(kOptimizers[1], false);
  Run sgd(kOptimizers[2], true);
  adam.train(1);
  CHECK_CONTAINS(error_of([&] { sgd.trainer.load_state(adam.trainer.state()); }), "kind, Adam");

  if (acc().world_size() == 1) return;
  Run whole(kOptimizers[2], false);
  CHECK_CONTAINS(error_of([&] { whole.trainer.load_state(sgd.trainer.state()); }), "share of rank");
  accel::Checkpoints checkpoints(acc(), kFolder);
  checkpoints.track("optimizer", *sgd.optimizer);
  CHECK_CONTAINS(error_of([&] { checkpoints.save(); }), "track its Trainer");
}
