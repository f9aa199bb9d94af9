// Small programs on the runtime, for the tests that watch a job from outside: runtime_worker NAME
#include <unistd.h>

#include <csignal>
#include <iomanip>
#include <iostream>
#include <span>
#include <thread>

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>
#include <torch/optim/schedulers/step_lr.h>

#include <accel/accel.hpp>

namespace nn = torch::nn;
using accel::Accelerator;

// Tests look for these names in stacks.
[[gnu::noinline]] void raise_error() { throw std::runtime_error("the data is bad"); }
[[gnu::noinline]] void multiply_badly() {
  std::cout << torch::ones({2, 3}).mm(torch::ones({2, 3}));
}
[[gnu::noinline]] void write_to_nowhere() {
  volatile int* volatile nowhere = nullptr;
  *nowhere = 1;
}
[[gnu::noinline]] void wait_forever() {
  while (getpid() > 0) pause();
}
[[gnu::noinline]] int recurse(int depth) {
  volatile int frame = depth;
  return depth < 0 ? 0 : recurse(depth + 1) + frame;
}

namespace {

int setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value ? std::stoi(value) : otherwise;
}

void say(const std::string& line) { std::cout << line + "\n"; }

void identify(const Accelerator& acc) {
  const int sum = acc.reduce(torch::ones({}, acc.device())).item<int>();
  say(c10::str("rank ", acc.rank(), " of ", sum, ", local ", acc.local_rank(), ", ",
               to_string(acc.precision())));
}

/// Returns a program in which the last rank misbehaves while the other ranks wait for it.
auto on_last_rank(const std::function<void()>& misbehave) {
  return [=](const Accelerator& acc) {
    acc.barrier();
    if (acc.rank() == acc.world_size() - 1) misbehave();
    acc.barrier();
  };
}

void idle(const Accelerator& acc) {
  acc.barrier();
  std::thread(pause).detach();
  say(c10::str("pid ", getpid()));
  wait_forever();
}

void logs(const Accelerator& acc) {
  acc.print("from the main rank ", 1.5);
  acc.log("from every rank");
  accel::MetricsLog(acc, "logs/metrics.jsonl").write(3, {{"loss", 0.25}, {"a \"b\"", NAN}});
}

/// Trains on the weights and batches of job.safetensors, and prints rank 0's losses.
void loss_curve(const Accelerator& acc) {
  auto job = accel::load_safetensors("job.safetensors");
  auto loader =
      acc.shard({job.extract("x").mapped(), job.extract("y").mapped()}, {.batch_size = 16});
  nn::Sequential model(nn::Linear(8, 32), nn::ReLU(), nn::BatchNorm1d(32), nn::Linear(32, 4));
  accel::load_state_dict(model, job);
  torch::optim::Adam optimizer(model->parameters(), torch::optim::AdamOptions(0.01).eps(1e-4));
  auto trainer = acc.prepare(model, optimizer, {.clip_norm = 0.5});
  for (auto& batch : loader.epoch()) {
    const auto step = trainer.step(
        batch, [&] { return torch::cross_entropy_loss(model->forward(batch.data), batch.target); });
    acc.print(std::setprecision(9), step.loss.item<double>());
  }
  if (acc.is_main()) accel::save_safetensors("trained.safetensors", accel::state_dict(model));
}

/// A run with every kind of state, which resumes from ./checkpoints. The last rank sends itself the
/// signal in $SIGNAL after step $SIGNAL_AT, or throws at step $FAIL_AT.
void resumable(const Accelerator& acc) {
  acc.set_seed(1);
  const auto x = torch::randn({203, 8});
  auto loader = acc.shard({x, x.flip(1).sin()}, {.batch_size = 8, .shuffle = true});
  nn::Sequential model(nn::Linear(8, 16), nn::BatchNorm1d(16), nn::Dropout(0.2), nn::Linear(16, 8));
  torch::optim::Adam optimizer(model->parameters(), torch::optim::AdamOptions(0.01));
  torch::optim::StepLR scheduler(optimizer, 5, 0.99);
  auto trainer = acc.prepare(model, optimizer,
                             {.accumulate = 2,
                              .clip_norm = 1,
                              .scheduler = &scheduler,
                              .scaler = {.growth_interval = 3},
                              .shard_optimizer = setting("SHARD", 0) != 0});
  acc.set_seed(1, /*per_rank=*/true);
  int steps = 0;
  torch::Tensor visits = torch::zeros({x.size(0)}, torch::kLong);

  accel::Checkpoints checkpoints(acc, "checkpoints", {.background = setting("BACKGROUND", 0) != 0});
  checkpoints.track("model", trainer);
  checkpoints.track("loader", loader);
  checkpoints.track("steps", steps);
  checkpoints.track("visits", visits, accel::Scope::shared);
  if (checkpoints.resume())
    acc.print("resumed in epoch ", loader.current_epoch(), " at step ", steps);
  say(c10::str("pid ", getpid()));
  if (setting("SAVE_AGAIN", 0)) return void(checkpoints.save());

  const int save_every = setting("SAVE_EVERY", 0);
  const bool is_last = acc.rank() == acc.world_size() - 1;
  while (loader.current_epoch() < setting("EPOCHS", 3)) {
    for (auto& batch : loader.epoch()) {
      const auto step = trainer.step(
          batch, [&] { return torch::mse_loss(model->forward(batch.data), batch.target); });
      const auto seen = acc.gather_for_metrics(batch.indices, batch);
      visits.index_add_(0, seen, torch::ones_like(seen));
      ++steps;
      if (is_last && steps == setting("SIGNAL_AT", 0)) std::raise(setting("SIGNAL", SIGTERM));
      if (is_last && steps == setting("FAIL_AT", 0)) raise_error();
      if (step.updated && save_every > 0 && trainer.updates() % save_every == 0) checkpoints.save();
    }
  }
  acc.print("visits: ", visits.min().item<int>(), " to ", visits.max().item<int>());
  if (acc.is_main()) accel::save_safetensors("trained.safetensors", accel::state_dict(model));
}

/// Resumes from ./checkpoints if it can, saves there, and prints each rank's next random number.
void draws(const Accelerator& acc) {
  acc.set_seed(1, setting("PER_RANK", 1));
  accel::Checkpoints checkpoints(acc, "checkpoints");
  if (!checkpoints.resume()) checkpoints.save();
  say(c10::str(torch::rand({}).item<double>()));
}

/// Takes no step and enters no collective for WORK_SECONDS.
void works_alone(const Accelerator& acc) {
  for (int tick = 0; tick < 20 * setting("WORK_SECONDS", 1); ++tick) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    acc.heartbeat();
  }
}

const std::map<std::string, std::function<void(const Accelerator&)>> kPrograms{
    {"identify", identify},
    {"idle", idle},
    {"logs", logs},
    {"loss_curve", loss_curve},
    {"resumable", resumable},
    {"draws", draws},
    {"works_alone", works_alone},
    {"throws", on_last_rank(raise_error)},
    {"throws_in_torch", on_last_rank(multiply_badly)},
    {"throws_in_thread", on_last_rank([] { std::thread(raise_error).join(); })},
    {"segfaults", on_last_rank(write_to_nowhere)},
    {"overflows", on_last_rank([] { std::cout << recurse(0); })},
    {"hangs", on_last_rank(wait_forever)},
    {"hangs_before_reduce",
     [](const Accelerator& acc) {
       identify(acc);
       if (acc.rank() == acc.world_size() - 1) wait_forever();
       identify(acc);
     }},
    {"other_call",
     [](auto& acc) { acc.is_main() ? acc.barrier() : acc.broadcast(torch::ones({2})); }},
    {"other_shape", [](auto& acc) { acc.all_reduce(torch::ones({acc.is_main() ? 2 : 3})); }},
    {"lone_call", [](auto& acc) { acc.is_main() ? acc.barrier() : void(); }},
};

void run(const std::string& name) {
  const Accelerator acc({.timeout = std::chrono::seconds(setting("TIMEOUT", 120))});
  kPrograms.at(name)(acc);
}

}  // namespace

/// runtime_worker launch NAME... runs each program in turn on two ranks, through accel::launch.
int main(int argc, char** argv) {
  const std::vector<std::string> names(argv + 1, argv + argc);
  if (names.at(0) == "returns_1") {
    const Accelerator acc;
    identify(acc);
    if (acc.rank() == acc.world_size() - 1) return 1;
    wait_forever();
  }
  if (names.at(0) != "launch") return run(names[0]), 0;

  // Start a thread in the parent, which would break a launch that used fork().
  std::thread(pause).detach();
  // A GPU that is in use would break such a launch too.
  const bool on_gpu = std::getenv("ACCEL_TEST_GPU") != nullptr;
  if (on_gpu) torch::ones({1}, at::kCUDA).item();
  const std::vector<std::string> flags{on_gpu ? "--oversubscribe" : "--cpu"};
  for (const auto& name : std::span(names).subspan(1)) {
    if (const int code = accel::launch([&] { run(name); }, 2, flags); code != 0) return code;
  }
  say("the parent goes on");
}
