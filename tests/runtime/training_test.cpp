// Tests that Trainer and DataParallel compute the same updates as one process of plain LibTorch.
#include <cmath>
#include <random>

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/schedulers/step_lr.h>
#include <torch/optim/sgd.h>

#include "runtime/net.hpp"

using accel::Precision;

TEST_CASE("sharding, accumulation, clipping and scheduling match one large batch") {
  for (std::uint64_t seed = 0; seed < 25; ++seed) {
    std::mt19937 random(seed);
    const auto pick = [&](int most) { return static_cast<int>(1 + random() % most); };
    const int size = pick(60);
    const int batch_size = pick(5);
    const int accumulate = pick(4);
    const double clip_norm = (pick(3) - 1) * 0.2;
    const int bucket_bytes = pick(2) == 1 ? 100 : 1 << 20;
    INFO("seed " << seed);
    const Tensor x = samples(size, seed + 100);
    const Tensor y = samples(size, seed + 200);

    Net net(seed + acc().rank());
    auto optimizer = sgd(net);
    torch::optim::StepLR scheduler(optimizer, 2, 0.8);
    auto trainer = acc().prepare(net, optimizer,
                                 {.accumulate = accumulate,
                                  .clip_norm = clip_norm,
                                  .scheduler = &scheduler,
                                  .parallel = {.bucket_bytes = bucket_bytes}});
    auto loader = acc().shard({x, y}, {.batch_size = batch_size, .shuffle = true, .seed = seed});

    Net reference(seed);
    auto reference_optimizer = sgd(reference);
    torch::optim::StepLR reference_scheduler(reference_optimizer, 2, 0.8);
    std::int64_t updates = 0;

    for (int epoch = 0; epoch < 2; ++epoch) {
      std::vector<Tensor> order;
      for (auto& batch : loader.epoch(epoch)) {
        trainer.step(batch, [&] { return net.loss(batch.data, batch.target); });
        order.push_back(acc().gather_for_metrics(batch.indices, batch));
      }
      for (const auto& rows :
           torch::cat(order).split(batch_size * accumulate * acc().world_size())) {
        plain_step(reference, reference_optimizer, x.index({rows}), y.index({rows}), clip_norm);
        reference_scheduler.step();
        ++updates;
      }
    }
    CHECK(distance(net, reference) < 1e-9);
    CHECK(trainer.updates() == updates);
    CHECK(same_on_all_ranks(accel::state_dict(net)));
  }
}

TEST_CASE("ranks at batch 32 match one process at their sum, in floats over 50 steps") {
  const int global = 32 * acc().world_size();
  const Tensor x = samples(50 * global, 1, torch::kFloat);
  const Tensor y = x.sin();
  Net net(0, torch::kFloat);
  Net reference(0, torch::kFloat);
  auto optimizer = sgd(net);
  auto reference_optimizer = sgd(reference);
  auto trainer = acc().prepare(net, optimizer);
  for (auto& batch : acc().shard({x, y}, {.batch_size = 32}).epoch()) {
    trainer.step(batch, [&] { return net.loss(batch.data, batch.target); });
  }
  for (int first = 0; first < x.size(0); first += global) {
    plain_step(reference, reference_optimizer, x.narrow(0, first, global),
               y.narrow(0, first, global));
  }
  CHECK(trainer.updates() == 50);
  CHECK(distance(net, reference) < 1e-5);
}

TEST_CASE("a short window of 1, 9 and 0 tokens gives the gradient of one large batch") {
  const Tensor all = samples(10 * acc().world_size(), 7);
  const Tensor mine = acc().split_between_processes(all);
  Net net(0);
  Net reference(0);
  auto optimizer = sgd(net);
  auto reference_optimizer = sgd(reference);
  auto trainer = acc().prepare(net, optimizer, {.accumulate = 4});
  for (const auto& tokens : mine.split_with_sizes({1, 9, 0})) {
    CHECK(!trainer.step([&] { return accel::Loss(net.loss(tokens, -tokens), tokens.size(0)); })
               .updated);
  }
  CHECK_CONTAINS(error_of([&] { trainer.state(); }), "accumulation window");
  CHECK(trainer.flush().updated);
  CHECK(!trainer.flush().updated);
  plain_step(reference, reference_optimizer, all, -all);
  CHECK(distance(net, reference) < 1e-12);

  trainer.step([] { return accel::Loss::none(); });
  CHECK(trainer.flush().skipped);
  CHECK(distance(net, reference) < 1e-12);
}

TEST_CASE("a layer may be unfrozen in the middle of training") {
  const Tensor all = samples(4 * acc().world_size(), 2);
  const Tensor mine = acc().split_between_processes(all);
  Net net(0);
  Net reference(0);
  auto optimizer = sgd(net);
  auto reference_optimizer = sgd(reference);
  auto trainer = acc().prepare(net, optimizer);
  for (const bool trained : {false, true, true, false}) {
    for (Net* each : {&net, &reference}) each->frozen->weight.set_requires_grad(trained);
    trainer.step([&] { return net.loss(mine, -mine); });
    plain_step(reference, reference_optimizer, all, -all);
  }
  CHECK(distance(net, reference) < 1e-12);
}

TEST_CASE("BatchNorm's buffers are the same on every rank") {
  torch::manual_seed(acc().rank());
  const torch::nn::BatchNorm1d norm(kWidth);
  torch::nn::Sequential model(Linear(kWidth, kWidth), norm);
  norm->running_mean.fill_(acc().rank());
  torch::optim::Adam optimizer(model->parameters());
  auto trainer = acc().prepare(model, optimizer, {.accumulate = 2});
  CHECK(same_on_all_ranks(accel::state_dict(model)));
  const Tensor x = samples(12 * acc().world_size() + 3, 1, torch::kFloat);
  for (auto& batch : acc().shard({x}, {.batch_size = 4}).epoch()) {
    trainer.step(batch, [&] { return model->forward(batch.data).sin().mean(); });
  }
  CHECK(norm->num_batches_tracked.item<int>() == 4);
  CHECK(same_on_all_ranks(accel::state_dict(model)));
}

TEST_CASE("two models with two optimizers train from the parts, as in a GAN") {
  const Tensor all = samples(3 * acc().world_size(), 4);
  const Tensor mine = acc().split_between_processes(all);
  const auto critic_loss = [](Net& maker, Net& critic, const Tensor& x) {
    return critic.loss(maker.shared(x), x);
  };
  Net maker(1), critic(2), plain_maker(1), plain_critic(2);
  accel::DataParallel parallel_maker(acc(), maker);
  accel::DataParallel parallel_critic(acc(), critic);
  std::array optimizers{sgd(maker), sgd(critic), sgd(plain_maker), sgd(plain_critic)};

  for (int step = 0; step < 5; ++step) {
    CHECK(parallel_critic.reduce({critic_loss(maker, critic, mine), 3}) == all.size(0));
    CHECK(maker.shared->weight.grad().defined() == false);
    optimizers[1].step();
    parallel_maker.reduce(-critic_loss(maker, critic, mine));
    optimizers[0].step();
    optimizers[0].zero_grad();

    for (const int sign : {1, -1}) {
      auto& optimizer = optimizers[sign > 0 ? 3 : 2];
      optimizer.zero_grad();
      (sign * critic_loss(plain_maker, plain_critic, all)).backward();
      optimizer.step();
    }
  }
  CHECK(distance(maker, plain_maker) < 1e-9);
  CHECK(distance(critic, plain_critic) < 1e-9);
}

TEST_CASE("mixed precision computes in that precision and stays near fp32") {
  for (const auto precision : {Precision::bf16, Precision::fp16}) {
    const auto mixed = make_accelerator(precision);
    const Tensor all = samples(8 * acc().world_size(), 3, torch::kFloat);
    Net net(0, torch::kFloat);
    Net reference(0, torch::kFloat);
    auto optimizer = sgd(net);
    auto reference_optimizer = sgd(reference);
    auto trainer = mixed.prepare(
        net, optimizer, {.accumulate = 2, .clip_norm = 0.1, .scaler = {.initial_scale = 1024}});
    for (int update = 0; update < 3; ++update) {
      for (const auto& half : mixed.split_between_processes(all).chunk(2)) {
        trainer.step([&] {
          const auto type = precision == Precision::bf16 ? torch::kBFloat16 : torch::kHalf;
          CHECK(net.shared(half).scalar_type() == type);
          return net.loss(half, -half);
        });
      }
      plain_step(reference, reference_optimizer, all, -all, 0.1);
    }
    CHECK(net.shared(all).scalar_type() == torch::kFloat);
    CHECK(trainer.updates() == 3);
    CHECK(distance(net, reference) < 1e-3);
    CHECK(distance(net, reference) > 0);
  }
}

TEST_CASE("in fp16 one rank's overflow makes all skip the update") {
  const auto mixed = make_accelerator(Precision::fp16);
  const Tensor x = samples(4, 3, torch::kFloat);
  Net net(0, torch::kFloat);
  Net start(0, torch::kFloat);
  auto optimizer = sgd(net);
  torch::optim::StepLR scheduler(optimizer, 1, 0.5);
  auto trainer = mixed.prepare(net, optimizer,
                               {.accumulate = 2,
                                .clip_norm = 1e9,
                                .scheduler = &scheduler,
                                .scaler = {.initial_scale = 256, .growth_interval = 2}});
  const auto window = [&](double first_factor) {
    trainer.step([&] { return net.loss(x, -x) * first_factor; });
    return trainer.step([&] { return net.loss(x, -x); });
  };

  CHECK(window(acc().rank() == acc().world_size() - 1 ? 1e9 : 1).skipped);
  CHECK(distance(net, start) == 0);
  CHECK(trainer.scaler().current_scale() == 128);
  CHECK(optimizer.param_groups()[0].options().get_lr() == 0.1);

  start.loss(x, -x).backward();
  const double norm = torch::nn::utils::clip_grad_norm_(start.distinct(), 1e9);
  CHECK(std::abs(window(1).grad_norm.item<double>() / norm - 1) < 0.01);
  CHECK(window(1).updated);
  CHECK(trainer.scaler().current_scale() == 256);

  CHECK_CONTAINS(error_of([&] {
                   for (int i = 0; i < 100; ++i) window(NAN);
                 }),
                 "at any loss scale");
}

TEST_CASE("mistakes in training are named") {
  Net net(0);
  auto optimizer = sgd(net);
  auto trainer = make_accelerator({}, /*debug=*/true).prepare(net, optimizer);
  const Tensor x = samples(2, 0);
  CHECK_CONTAINS(error_of([&] { trainer.step([&] { return net.shared(x); }); }), "Double[2, 4]");
  const accel::Batch astray{.data = x, .target = x.to(torch::kMeta)};
  CHECK_CONTAINS(error_of([&] { trainer.step(astray, [&] { return net.loss(x, x); }); }),
                 "batch.target is on meta");
  CHECK_CONTAINS(error_of([&] { trainer.step({}, [&] { return net.loss(x, x); }); }), "'real'");
  CHECK_CONTAINS(error_of([&] { acc().prepare(Linear(1, 1), optimizer); }), "register_parameter");

  if (acc().world_size() == 1) return;
  const Linear uneven(2, acc().is_main() ? 3 : 4);
  CHECK_CONTAINS(error_of([&] { accel::DataParallel(acc(), uneven); }),
                 "rank 0: weight is Float[3, 2]");
}

TEST_CASE("state that an optimizer has before prepare moves with the model") {
  torch::nn::Linear model(3, 2);
  torch::optim::Adagrad optimizer(model->parameters(), torch::optim::AdagradOptions(0.1));
  model->to(torch::kDouble);  // On the CPU, a change of type stands in for the move to a GPU.
  auto trainer = acc().prepare(model, optimizer);
  trainer.step([&] { return model(torch::ones({4, 3}, model->weight.options())).sum(); });
  const auto& state = dynamic_cast<torch::optim::AdagradParamState&>(
      *optimizer.state().at(model->weight.unsafeGetTensorImpl()));
  CHECK((state.sum().device() == acc().device() && state.sum().dtype() == torch::kDouble));
}
