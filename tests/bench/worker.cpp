// The benchmarks' worker where the runtime is what is measured. worker.py is its peer.

#include <cstdlib>

#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include <accel/accelerator.hpp>

#include "timing.hpp"

namespace {

constexpr const char* kUsage = R"(usage: bench-worker MODE
  first                 print the time after one all-reduce
  restart RANK          the same, but on the first attempt that rank fails
  all-reduce BYTES...   time the all-reduce
  step WIDTH...         time a training step
)";

int count_ranks(const accel::Accelerator& accelerator) {
  return accelerator.reduce(at::ones({1})).item<int>();
}

void restart(const accel::Accelerator& accelerator, int victim) {
  count_ranks(accelerator);
  const char* attempt = std::getenv("TORCHELASTIC_RESTART_COUNT");
  if (accelerator.rank() == victim && attempt != nullptr && std::stoi(attempt) == 0) std::_Exit(1);
  bench::stamp(count_ranks(accelerator));
}

double time_all_reduce(const accel::Accelerator& accelerator, long bytes) {
  const at::Tensor tensor = at::zeros({bytes / 4});
  const auto all_reduce = [&] { accelerator.all_reduce(tensor); };
  return bench::seconds_per_call(bench::all_reduce_calls(bytes), all_reduce, [] {});
}

struct Mlp : torch::nn::Module {
  explicit Mlp(long width) {
    for (const char* name : {"in", "hidden", "out"}) {
      layers.emplace_back(register_module(name, torch::nn::Linear(width, width)));
    }
  }
  at::Tensor forward(const at::Tensor& x) {
    return layers[2](layers[1](layers[0](x).relu()).relu());
  }

  std::vector<torch::nn::Linear> layers;
};

double time_step(const accel::Accelerator& accelerator, long width) {
  Mlp model(width);
  torch::optim::SGD optimizer(model.parameters(), 0.01);
  auto trainer = accelerator.prepare(model, optimizer);
  const at::Tensor data = at::randn({32, width}, accelerator.device());
  const at::Tensor target = at::randn_like(data);
  const auto step = [&] {
    trainer.step([&] { return at::mse_loss(model.forward(data), target); });
  };
  // Reading a weight waits for the device.
  const auto finish = [&] { model.layers[0]->bias[0].item(); };
  return bench::seconds_per_call(std::max(4L, 2048 / width), step, finish);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view mode = argc > 1 ? argv[1] : "";
  const accel::Accelerator accelerator;
  if (mode == "first") {
    bench::stamp(count_ranks(accelerator));
  } else if (mode == "restart" && argc == 3) {
    restart(accelerator, std::stoi(argv[2]));
  } else if (mode == "all-reduce" || mode == "step") {
    const auto time = mode == "step" ? time_step : time_all_reduce;
    std::vector<double> seconds;
    for (int i = 2; i < argc; ++i) seconds.push_back(time(accelerator, std::stol(argv[i])));
    if (accelerator.is_main()) bench::report(accelerator.backend(), seconds);
  } else {
    std::fputs(kUsage, stderr);
    return 2;
  }
}
