// Fine-tunes a GPT-2 with a sharded optimizer: accel launch --num_processes 2 finetune JOB.
// prepare.py makes the folder JOB. After an interruption, the same command resumes the run.
#include <filesystem>
#include <fstream>
#include <iomanip>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>
#include <torch/optim/adamw.h>

#include <accel/accel.hpp>

#include "gpt2.hpp"

namespace finetune {
namespace {

namespace fs = std::filesystem;

struct Options {
  fs::path job;
  int updates = 100;
  int batch_size = 4;
  int length = 128;
  int save_every = 20;
  double rate = 5e-5;
  double dropout = 0.1;
  bool shuffle = true;
};

Config read_config(const fs::path& path, double dropout) {
  std::ifstream file(path);
  TORCH_CHECK(file, "cannot read ", path, "; make the job's directory with prepare.py");
  const auto json = nlohmann::json::parse(file);
  TORCH_CHECK(json.value("model_type", "") == "gpt2", path, " does not describe a GPT-2");
  return {json.at("vocab_size"),
          json.at("n_positions"),
          json.at("n_embd"),
          json.at("n_head"),
          json.at("n_layer"),
          json.at("layer_norm_epsilon"),
          dropout};
}

/// Maps a published tensor's name to the model's name. Some published files lack the prefix
/// "transformer.", and some hold constant attention masks, which are left out.
std::string own_name(const std::string& name) {
  if (name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias")) return "";
  const bool whole = name.starts_with("transformer.") || name.starts_with("lm_head.");
  return whole ? name : "transformer." + name;
}

/// Returns the text's tokens, cut into rows of `length` tokens.
Tensor read_rows(const fs::path& path, std::int64_t length) {
  const Tensor tokens = accel::load_safetensors(path).at("tokens");
  TORCH_CHECK(tokens.numel() >= length, "the text has ", tokens.numel(), " tokens; lower --length");
  return tokens.unfold(0, length, length);
}

/// Writes the model to a folder that transformers' from_pretrained can load.
void export_model(Gpt2& model, const fs::path& original, const fs::path& folder) {
  fs::create_directories(folder);
  for (const fs::path& file : fs::directory_iterator(original)) {
    if (!fs::is_regular_file(file) || file.filename().string().starts_with("model")) continue;
    fs::copy_file(file, folder / file.filename(), fs::copy_options::overwrite_existing);
  }
  accel::StateDict weights = accel::state_dict(model);
  weights.erase("lm_head.weight");
  accel::save_safetensors(folder / "model.safetensors", weights);
}

void run(const Options& options) {
  const accel::Accelerator acc;
  acc.set_seed(0, /*per_rank=*/true);  // Each rank gets its own dropout masks.

  const fs::path original = options.job / "original";
  Gpt2 model(read_config(original / "config.json", options.dropout));
  TORCH_CHECK(options.length <= model.config.positions, "--length is at most ",
              model.config.positions);
  accel::load_state_dict(model, accel::load_safetensors(original), {.rename = own_name});

  torch::optim::AdamW optimizer(model.parameters(), torch::optim::AdamWOptions(options.rate));
  accel::WarmupCosine schedule(optimizer,
                               {.warmup = options.updates / 10, .total = options.updates});
  auto trainer = acc.prepare(model, optimizer,
                             {.clip_norm = 1, .scheduler = &schedule, .shard_optimizer = true});
  auto loader = acc.shard({read_rows(options.job / "tokens.safetensors", options.length)},
                          {.batch_size = options.batch_size, .shuffle = options.shuffle});

  accel::Checkpoints checkpoints(acc, options.job / "checkpoints", {.keep = 2, .background = true});
  checkpoints.track("model", trainer);
  checkpoints.track("loader", loader);
  checkpoints.resume();
  acc.print("world size ", acc.world_size(), ", starting after update ", trainer.updates());

  while (trainer.updates() < options.updates) {
    for (auto& batch : loader.epoch()) {
      const auto step = trainer.step(batch, [&] { return model.loss(batch.data); });
      if (!step.updated) continue;
      acc.print("update ", trainer.updates(), ": loss ", std::setprecision(8), *step.global_loss);
      if (trainer.updates() == options.updates) break;
      if (trainer.updates() % options.save_every == 0) checkpoints.save();
    }
  }
  checkpoints.wait();
  if (acc.is_main()) export_model(model, original, options.job / "finetuned");
  acc.print("wrote ", (options.job / "finetuned").string());
}

}  // namespace
}  // namespace finetune

int main(int argc, char** argv) {
  finetune::Options options;
  CLI::App app("Fine-tunes a GPT-2 on a text.", "finetune");
  app.add_option("JOB", options.job, "Use this directory, which prepare.py wrote")
      ->required()
      ->check(CLI::ExistingDirectory);
  app.option_defaults()->always_capture_default();
  const auto from = [](int least) { return CLI::Range(least, 1'000'000'000).description(""); };
  app.add_option("--updates", options.updates, "Train for this many updates")->check(from(1));
  app.add_option("--batch_size", options.batch_size, "Give each rank this many sequences per step")
      ->check(from(1));
  app.add_option("--length", options.length, "Put this many tokens in each sequence")
      ->check(from(2));
  app.add_option("--save_every", options.save_every, "Save a checkpoint after this many updates")
      ->check(from(1));
  app.add_option("--rate", options.rate, "Use this peak learning rate")->check(CLI::PositiveNumber);
  app.add_option("--dropout", options.dropout, "Use this dropout rate")->check(CLI::Range(0., 1.));
  app.add_flag("!--in_order", options.shuffle, "Do not shuffle the sequences");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  finetune::run(options);
}
