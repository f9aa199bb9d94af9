// Trains an image classifier on any number of ranks: accel launch --num_processes 2 train
#include <iomanip>
#include <iostream>

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/loss.h>
#include <torch/optim/adam.h>
#include <torch/optim/schedulers/step_lr.h>

#include <accel/accel.hpp>

#include "data.hpp"
#include "options.hpp"

namespace train {
namespace {

torch::nn::Sequential make_model(const Data& data) {
  const std::int64_t inputs = data.train.pixels_each;
  const std::int64_t width = inputs < 256 ? 128 : 256;
  using torch::nn::Linear;
  using torch::nn::ReLU;
  const Linear first(inputs, width);
  const Linear second(width, width / 2);
  return torch::nn::Sequential(first, ReLU(), second, ReLU(), Linear(width / 2, data.classes));
}

std::vector<torch::Tensor> to_tensors(const Images& images) {
  return {torch::tensor(images.pixels).view({-1, images.pixels_each}),
          torch::tensor(images.labels)};
}

/// Returns the accuracy over all ranks' parts of the data.
double evaluate(const accel::Accelerator& acc, torch::nn::Sequential& model,
                accel::Loader& loader) {
  const torch::NoGradGuard no_grad;
  const accel::Autocast autocast(acc);
  std::vector<torch::Tensor> hits;
  for (auto& batch : loader.epoch()) {
    const auto right = model->forward(batch.data).argmax(1).eq(batch.target);
    hits.push_back(acc.gather_for_metrics(right, batch));
  }
  return torch::cat(hits).to(torch::kDouble).mean().item<double>();
}

/// Returns a hash of the weights, and throws unless the hash is the same on every rank.
std::string fingerprint(const accel::Accelerator& acc, const torch::nn::Sequential& model) {
  std::string bytes;
  for (const auto& parameter : model->parameters()) {
    const auto values = parameter.cpu().contiguous();
    bytes.append(static_cast<const char*>(values.const_data_ptr()), values.nbytes());
  }
  std::ostringstream hash;
  hash << std::hex << std::setfill('0') << std::setw(16) << std::hash<std::string>()(bytes);
  for (const auto& other : acc.gather(hash.str())) {
    TORCH_CHECK(other == hash.str(), "the ranks' weights differ");
  }
  return hash.str();
}

void run(const Options& options, const Data& data) {
  const accel::Accelerator acc;
  acc.set_seed(options.seed);
  acc.print(data.name, ": ", data.train.labels.size(), " training images, world size ",
            acc.world_size(), ", ", acc.device().type(), ", ", to_string(acc.precision()));

  auto model = make_model(data);
  torch::nn::CrossEntropyLoss loss(torch::nn::CrossEntropyLossOptions().label_smoothing(0.1));
  torch::optim::Adam optimizer(model->parameters(), torch::optim::AdamOptions(2e-3));
  torch::optim::StepLR scheduler(optimizer, /*step_size=*/2000, /*gamma=*/0.5);
  auto trainer = acc.prepare(model, optimizer, {.scheduler = &scheduler});
  auto loader =
      acc.shard(to_tensors(data.train), {.batch_size = options.batch_size, .shuffle = true});
  auto test_loader = acc.shard(to_tensors(data.test), {.batch_size = 1024});

  std::optional<accel::Checkpoints> checkpoints;
  if (!options.checkpoint_dir.empty()) {
    checkpoints.emplace(acc, options.checkpoint_dir);
    checkpoints->track("model", trainer);
    checkpoints->track("loader", loader);
    if (const auto path = checkpoints->resume()) {
      acc.print("resumed from ", path->string(), " after ", trainer.updates(), " updates");
    }
  }

  for (auto epoch = loader.current_epoch(); epoch < options.epochs; ++epoch) {
    for (auto& batch : loader.epoch(epoch)) {
      trainer.step(batch, [&] { return loss(model->forward(batch.data), batch.target); });
    }
    acc.print("epoch ", epoch + 1, "/", options.epochs, ": accuracy ", std::fixed,
              std::setprecision(4), evaluate(acc, model, test_loader));
    if (checkpoints) checkpoints->save();
  }

  acc.print("test accuracy: ", std::fixed, std::setprecision(4), evaluate(acc, model, test_loader));
  acc.print("weights: ", fingerprint(acc, model));
}

}  // namespace
}  // namespace train

int main(int argc, char** argv) {
  const auto options = train::parse_options(argc, argv);
  train::Data data;
  try {
    data = options.data.empty() ? train::digits() : train::read_idx_folder(options.data);
  } catch (const std::runtime_error& error) {
    std::cerr << "train: " + std::string(error.what()) + "\n";
    return 2;
  }
  train::run(options, data);
}
