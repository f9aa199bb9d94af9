#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include <accel/accel.hpp>

int main() {
  const accel::Accelerator acc;
  acc.set_seed(0);
  const auto inputs = torch::randn({256, 4});
  torch::nn::Linear model(4, 1);
  torch::optim::SGD optimizer(model->parameters(), 0.2);
  auto trainer = acc.prepare(model, optimizer);
  auto loader = acc.shard({inputs, inputs.sum(1, true)}, {.batch_size = 4});
  for (auto& batch : loader.epoch())
    trainer.step(batch, [&] { return torch::mse_loss(model(batch.data), batch.target); });
  TORCH_CHECK((model->weight - 1).abs().max().item<float>() < 0.01);
  acc.print("fitted on ", acc.world_size(), " ranks");
}
