// The memory and the checkpoints of 100M parameters under AdamW. Each rank prints a line of JSON.

#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>

#include <accel/accel.hpp>

#include "timing.hpp"

namespace {

namespace fs = std::filesystem;

constexpr const char* kUsage = R"(usage: bench-large-model MODE [sharded]
  plain        the peak of three steps, without accel
  step         the peak of three steps
  checkpoint   the peaks that save() and resume() add
  time         save(), in the foreground and the background, and a plain write of as many bytes
)";
constexpr int kWidth = 2048;
constexpr int kLayers = 24;
constexpr double kWeightBytes = 4.0 * kLayers * kWidth * (kWidth + 1);

/// A field of /proc/self/status, in bytes.
double memory(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != field;) continue;
  double kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

/// Makes the peak start again from what is in use, and returns that.
double reset_peak() {
  malloc_trim(0);
  TORCH_CHECK(std::ofstream("/proc/self/clear_refs") << "5" << std::flush, "cannot reset the peak");
  return memory("VmRSS:");
}

void report(const std::map<std::string, double>& values) {
  std::string line = "{\"weights\": " + std::to_string(kWeightBytes);
  for (const auto& [name, value] : values) line += ", \"" + name + "\": " + std::to_string(value);
  std::puts((line + "}").c_str());
}

torch::nn::Sequential make_model() {
  torch::nn::Sequential model;
  for (int i = 0; i < kLayers; ++i) model->push_back(torch::nn::Linear(kWidth, kWidth));
  return model;
}

at::Tensor loss_of(torch::nn::Sequential& model) {
  return at::mse_loss(model->forward(at::randn({8, kWidth})), at::randn({8, kWidth}));
}

struct Run {
  Run(const accel::Accelerator& acc, bool sharded)
      : trainer(acc.prepare(model, optimizer, {.shard_optimizer = sharded})) {}

  void train(int steps) {
    while (steps-- > 0) trainer.step([&] { return loss_of(model); });
  }

  torch::nn::Sequential model = make_model();
  torch::optim::AdamW optimizer{model->parameters()};
  accel::Trainer trainer;
};

void plain() {
  auto model = make_model();
  torch::optim::AdamW optimizer(model->parameters());
  for (int step = 0; step < 3; ++step) {
    optimizer.zero_grad();
    loss_of(model).backward();
    optimizer.step();
  }
  report({{"peak", memory("VmHWM:")}, {"ranks", 1}});
}

void checkpoint(const accel::Accelerator& acc, bool sharded) {
  Run run(acc, sharded);
  accel::Checkpoints checkpoints(acc, "checkpoints", {.background = true});
  checkpoints.track("model", run.trainer);
  run.train(1);
  const auto added_by = [](const auto& work) {
    const double before = reset_peak();
    work();
    return memory("VmHWM:") - before;
  };
  const double save = added_by([&] { checkpoints.save(), checkpoints.wait(); });
  const double resume = added_by([&] { checkpoints.resume(); });
  report({{"save", save}, {"resume", resume}, {"ranks", acc.world_size()}});
  if (acc.is_main()) fs::remove_all("checkpoints");
}

/// Writes the weights three times over, which is a checkpoint's size, and syncs them.
void write_plainly(const torch::nn::Sequential& model) {
  const int file = open("plain", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  for (int copy = 0; copy < 3; ++copy) {
    for (const auto& each : model->parameters()) {
      TORCH_CHECK(std::cmp_equal(write(file, each.const_data_ptr(), each.nbytes()), each.nbytes()));
    }
  }
  TORCH_CHECK(fsync(file) == 0 && close(file) == 0);
}

void time_saves(const accel::Accelerator& acc, bool sharded) {
  Run run(acc, sharded);
  run.train(1);
  std::map<std::string, double> values{{"ranks", acc.world_size()}};
  const auto time = [&](const char* name, const auto& work) {
    acc.barrier();
    const double start = bench::now();
    work();
    values[name] = bench::now() - start;
  };
  const auto tidy = [&](const char* path) {
    if (acc.is_main()) fs::remove_all(path), sync();
  };
  // The first round only warms up: a virtual machine is slow to give out memory the first time.
  for (int round = 0; round < 2; ++round) {
    time("plain", [&] { acc.is_main() ? write_plainly(run.model) : void(); });
    tidy("plain");
    for (const bool background : {false, true}) {
      accel::Checkpoints checkpoints(acc, "checkpoints", {.background = background});
      checkpoints.track("model", run.trainer);
      time(background ? "background" : "foreground", [&] { checkpoints.save(); });
      checkpoints.wait();
      tidy("checkpoints");
    }
  }
  if (acc.is_main()) report(values);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view mode = argc > 1 ? argv[1] : "";
  const bool sharded = argc > 2;
  if (mode == "plain") return plain(), 0;
  const accel::Accelerator acc;
  if (mode == "step") {
    Run(acc, sharded).train(3);
    report({{"peak", memory("VmHWM:")}, {"ranks", acc.world_size()}});
  } else if (mode == "checkpoint") {
    checkpoint(acc, sharded);
  } else if (mode == "time") {
    time_saves(acc, sharded);
  } else {
    std::fputs(kUsage, stderr);
    return 2;
  }
}
