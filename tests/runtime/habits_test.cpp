// Tests that common patterns in users' training loops give the right result or a clear error.
#include <cmath>

#include <torch/csrc/autograd/custom_function.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/optim/adam.h>

#include "runtime/net.hpp"

using accel::Precision;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

namespace {

/// Activation checkpointing: keeps no activations, and runs the layer again in the backward pass.
struct Recompute : torch::autograd::Function<Recompute> {
  static Tensor forward(AutogradContext* context, const Tensor& x, std::int64_t layer) {
    context->save_for_backward({x});
    context->saved_data["layer"] = layer;
    return layers.at(layer)(x).tanh();
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const torch::AutoGradMode with_gradients(true);
    const Tensor x = context->get_saved_variables()[0].detach().requires_grad_();
    layers.at(context->saved_data["layer"].toInt())(x).tanh().backward(gradients[0]);
    return {x.grad(), {}};
  }

  static inline std::vector<Linear> layers;
};

Tensor recomputed(const Linear& layer, const Tensor& x) {
  Recompute::layers.push_back(layer);
  return Recompute::apply(x, std::ssize(Recompute::layers) - 1);
}

/// Returns a loss whose backward pass throws if `fails`, after the last layer has its gradient.
Tensor failing_loss(Net& net, const Tensor& x, bool fails) {
  const Tensor hidden = net.shared(x);
  hidden.register_hook([=](const Tensor&) { TORCH_CHECK(!fails, "out of memory"); });
  return net.rare(hidden).square().mean();
}

/// Two equal models: one under a Trainer, and one that plain LibTorch trains on all ranks' data.
struct Twins {
  explicit Twins(const accel::TrainerOptions& options = {},
                 const accel::Accelerator& accelerator = acc())
      : trainer(accelerator.prepare(net, optimizer, options)) {}

  accel::Step step() {
    return trainer.step([&] { return net.loss(mine, -mine); });
  }
  void step_reference(const std::function<Tensor()>& loss) {
    reference_optimizer.zero_grad();
    loss().backward();
    reference_optimizer.step();
  }
  double gap() { return distance(net, reference); }

  Tensor all = samples(4 * acc().world_size(), 5);
  Tensor mine = acc().split_between_processes(all);
  Net net{0};
  Net reference{0};
  torch::optim::SGD optimizer = sgd(net);
  torch::optim::SGD reference_optimizer = sgd(reference);
  accel::Trainer trainer;
};

}  // namespace

TEST_CASE("tied weights are updated once, and refused in two groups") {
  Twins twins;
  Net tied(0);
  torch::optim::SGD optimizer(tied.parameters(),
                              torch::optim::SGDOptions(0.1).momentum(0.9).weight_decay(0.01));
  REQUIRE(optimizer.param_groups()[0].params().size() == 10);
  auto trainer = acc().prepare(tied, optimizer);
  for (int step = 0; step < 3; ++step) {
    twins.step();
    trainer.step([&] { return tied.loss(twins.mine, -twins.mine); });
    trainer.load_state(trainer.state());
  }
  CHECK(distance(tied, twins.net) == 0);

  torch::optim::SGD two_groups({tied.shared->parameters(), tied.parameters()}, 0.1);
  CHECK_CONTAINS(error_of([&] { acc().prepare(tied, two_groups); }), "leave it in one");
}

TEST_CASE("recomputed layers get the gradients of plain LibTorch") {
  // The recomputed layer follows a frozen layer. It is used three times, so that some of its
  // gradients arrive after their bucket has been sent.
  const auto loss = [](Net& net, const Tensor& x) {
    const Tensor features = net.frozen(x).detach().requires_grad_();
    const Tensor twice = recomputed(net.shared, recomputed(net.shared, features));
    return net.unused(net.rare(net.shared(twice))).square().mean();
  };
  for (const int accumulate : {1, 2}) {
    Twins twins({.accumulate = accumulate, .parallel = {.bucket_bytes = 1}});
    for (int update = 0; update < 2; ++update) {
      for (const Tensor& part : twins.mine.chunk(accumulate)) {
        twins.trainer.step([&] { return loss(twins.net, part); });
      }
      twins.step_reference([&] { return loss(twins.reference, twins.all); });
    }
    CHECK(twins.gap() < 1e-12);
  }
}

TEST_CASE("in a GAN, recomputed layers train only with their own loss") {
  Twins data;
  Net maker(1), critic(2), plain_maker(1), plain_critic(2);
  accel::DataParallel parallel_maker(acc(), maker);
  accel::DataParallel parallel_critic(acc(), critic);
  const auto judge = [](Net& by, const Tensor& fake) { return recomputed(by.shared, fake).mean(); };
  const Tensor fake = recomputed(maker.shared, maker.rare(data.mine));
  parallel_critic.reduce(judge(critic, fake));
  parallel_maker.reduce(-judge(critic, fake));

  judge(plain_critic, recomputed(plain_maker.shared, plain_maker.rare(data.all))).backward();
  CHECK(critic.shared->weight.grad().allclose(plain_critic.shared->weight.grad()));
  CHECK(maker.shared->weight.grad().allclose(-plain_maker.shared->weight.grad()));
  CHECK(maker.rare->weight.grad().allclose(-plain_maker.rare->weight.grad()));
}

TEST_CASE("a step that throws on one rank discards the window on all, and training goes on") {
  for (const bool in_backward : {false, true}) {
    for (const auto& [accumulate, failing_step] : {std::pair{1, 0}, {3, 0}, {3, 1}, {3, 2}}) {
      INFO("backward " << in_backward << ", step " << failing_step << " of " << accumulate);
      Twins twins({.accumulate = accumulate, .parallel = {.bucket_bytes = 1}});
      const auto step = [&](bool fails) {
        return twins.trainer.step([&] {
          TORCH_CHECK(!fails || in_backward, "out of memory");
          return failing_loss(twins.net, twins.mine, fails);
        });
      };
      for (int i = 0; i < failing_step; ++i) step(false);
      CHECK_CONTAINS(error_of([&] { step(is_last_rank()); }),
                     is_last_rank() ? "out of memory" : "every rank has discarded");

      // With a single rank, a loss that throws before the backward pass keeps the window.
      const bool kept = acc().world_size() == 1 && !in_backward;
      CHECK(twins.trainer.accumulating() == (kept && failing_step > 0));
      for (int i = kept ? failing_step : 0; i < accumulate; ++i) {
        CHECK(step(false).updated == (i + 1 == accumulate));
      }
      twins.step_reference([&] { return failing_loss(twins.reference, twins.all, false); });
      CHECK(twins.gap() < 1e-12);
    }
  }
}

TEST_CASE("a rank that leaves out a step is an error at once") {
  if (acc().world_size() == 1) return;
  Twins twins;
  auto loader = acc().shard({twins.all}, {});
  int number = 0;
  const std::string error = error_of([&] {
    for (const auto& batch : loader.epoch()) {
      if (++number == 2 && is_last_rank()) continue;
      twins.trainer.step(batch, [&] { return twins.net.loss(batch.data, batch.data); });
    }
  });
  CHECK_CONTAINS(error, "different batches");
  CHECK(twins.trainer.updates() == 1);
}

TEST_CASE("a DataParallel's failed pass discards its window at the reduction") {
  Twins data;
  Net net(0);
  accel::DataParallel parallel(acc(), net);
  if (is_last_rank()) CHECK_THROWS(parallel.accumulate(failing_loss(net, data.mine, true)));
  CHECK_THROWS_AS(parallel.reduce(failing_loss(net, data.mine, false)), accel::WindowDiscarded);
  parallel.reduce(failing_loss(net, data.mine, false));
  failing_loss(data.reference, data.all, false).backward();
  CHECK(net.rare->weight.grad().allclose(data.reference.rare->weight.grad()));
}

TEST_CASE("ranks may take different numbers of steps before a flush") {
  Twins twins({.accumulate = 9});
  for (const Tensor& part : twins.mine.tensor_split(acc().rank() + 1)) {
    twins.trainer.step([&] { return accel::Loss(twins.net.loss(part, -part), part.size(0)); });
  }
  const accel::Step step = twins.trainer.flush();
  Tensor expected = twins.reference.loss(twins.all, -twins.all);
  CHECK(std::abs(step.global_loss.value() - expected.item<double>()) < 1e-12);
  twins.step_reference([&] { return expected; });
  CHECK(twins.gap() < 1e-12);
}

TEST_CASE("an update that throws on one rank stops all") {
  bool fails = is_last_rank();
  Twins twins({.before_update = [&] { TORCH_CHECK(!std::exchange(fails, false), "in the hook"); }});
  const accel::StateDict before = twins.trainer.state();
  CHECK(error_of([&] { twins.step(); }).empty() != is_last_rank());
  CHECK_CONTAINS(error_of([&] { twins.step(); }), is_last_rank() ? "half-way" : "discarded");
  twins.trainer.load_state(before);
  accel::load_state_dict(twins.net, accel::state_dict(twins.reference));
  CHECK(twins.step().updated);
}

TEST_CASE("an Autocast that lives across updates sees the current weights") {
  const auto mixed = make_accelerator(Precision::bf16);
  const Tensor x = samples(4, 3, torch::kFloat);
  const auto train = [&](bool outer) {
    Net net(0, torch::kFloat);
    auto optimizer = sgd(net);
    accel::DataParallel parallel(mixed, net);
    std::optional<accel::Autocast> autocast;
    for (int update = 0; update < 3; ++update) {
      if (!autocast) autocast.emplace(mixed);
      const Tensor loss = net.loss(x, -x);
      if (!outer) autocast.reset();
      parallel.reduce(loss);
      optimizer.step();
    }
    return net.shared->weight;
  };
  CHECK(train(true).equal(train(false)));
}

TEST_CASE("a model that is changed after prepare is refused") {
  const std::vector<std::pair<std::string, std::function<void(Net&)>>> changes{
      {"'rare.weight' was replaced", [](Net& net) { net.replace_module("rare", Linear(4, 4)); }},
      {"'frozen.bias' was replaced",
       [](Net& net) {
         net.frozen = Linear(4, 4);
         net.frozen->to(acc().device(), torch::kDouble);
       }},
      {"'head.weight' was added", [](Net& net) { net.register_module("head", Linear(4, 4)); }},
      {"'unused.weight' was reshaped",
       [](Net& net) { net.unused->weight.set_data(net.unused->weight.repeat({2, 1})); }},
      {"another type", [](Net& net) { net.unused->to(torch::kFloat); }},
  };
  for (const auto& [words, change] : changes) {
    Twins twins;
    twins.step();
    change(twins.net);
    CHECK_CONTAINS(error_of([&] { twins.step(); }), words);
  }
}

TEST_CASE("weights that are loaded on one rank after prepare are refused") {
  for (const int steps_before : {0, 3}) {
    Twins twins;
    for (int i = 0; i < steps_before; ++i) twins.step();
    Net other(9);
    accel::load_state_dict(twins.net, accel::state_dict(other));
    CHECK(twins.step().updated);
    twins.step();
    if (acc().world_size() == 1) continue;
    if (acc().is_main()) accel::load_state_dict(twins.net, accel::state_dict(other));
    CHECK_CONTAINS(error_of([&] { twins.step(); }), "different values in '");
    CHECK_CONTAINS(error_of([&] { twins.step(); }), "different values in '");
  }
}

TEST_CASE("one rank's NaN makes all skip the update, in every precision") {
  for (const auto precision : {Precision::fp32, Precision::bf16, Precision::fp16}) {
    const auto mixed = make_accelerator(precision);
    torch::nn::Sequential model(Linear(kWidth, kWidth), torch::nn::BatchNorm1d(kWidth));
    torch::optim::Adam optimizer(model->parameters());
    auto trainer = mixed.prepare(model, optimizer, {.scaler = {.initial_scale = 4}});
    const Tensor x = samples(4, 1, torch::kFloat);
    const auto step = [&](double factor) {
      return trainer.step([&] { return model->forward(x * factor).sin().mean(); });
    };
    CHECK(step(1).updated);
    const Tensor before = model->parameters()[0].clone();
    CHECK(step(acc().is_main() ? NAN : 1).skipped);
    CHECK(model->parameters()[0].equal(before));
    for (const auto& buffer : model->buffers()) CHECK(buffer.isfinite().all().item<bool>());
    CHECK((step(1).updated && trainer.updates() == 2));
    CHECK_CONTAINS(error_of([&] {
                     for (int i = 0; i < 100; ++i) step(NAN);
                   }),
                   "not finite");
  }
}

TEST_CASE("the hook sees the reduced gradients, and may change them") {
  std::optional<Twins> twins;
  twins.emplace(accel::TrainerOptions{.accumulate = 2, .before_update = [&] {
                                        for (const auto& each : twins->net.distinct()) {
                                          if (each.grad().defined()) each.grad().mul_(3);
                                        }
                                      }});
  CHECK(!twins->step().global_loss);
  twins->step();
  twins->step_reference([&] { return 3 * twins->reference.loss(twins->all, -twins->all); });
  CHECK(twins->gap() < 1e-12);
}

TEST_CASE("one rank's request stops all at the same update") {
  Twins twins({.accumulate = 2});
  int steps = 0;
  for (; !twins.trainer.should_stop() && steps < 9; ++steps) {
    if (steps == 2 && is_last_rank()) twins.trainer.request_stop();
    twins.step();
  }
  CHECK(steps == 4);
}

TEST_CASE("warm-up and cosine decay hold from the first update, and across a resume") {
  const std::vector expected{0.0, 0.05, 0.1, 0.08, 0.04, 0.02, 0.02};
  accel::StateDict state;
  for (const double rate : expected) {
    Net net(0);
    auto optimizer = sgd(net);
    accel::WarmupCosine schedule(optimizer, {.warmup = 2, .total = 5, .floor = 0.2});
    auto trainer = acc().prepare(net, optimizer, {.scheduler = &schedule});
    if (!state.empty()) trainer.load_state(state);
    CHECK(std::abs(optimizer.param_groups()[0].options().get_lr() - rate) < 1e-12);
    trainer.step([&] { return net.shared->bias.sum(); });
    state = trainer.state();
    CHECK_CONTAINS(error_of([&] { accel::WarmupCosine(optimizer, {.warmup = 2}); }), "set total");
  }
}
