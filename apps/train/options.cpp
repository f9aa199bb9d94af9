#include "options.hpp"

#include <cstdlib>

#include <CLI/CLI.hpp>

namespace train {

Options parse_options(int argc, char** argv) {
  Options options;
  CLI::App app("Trains an image classifier, by default on the UCI handwritten digits.", "train");
  app.footer("Example: accel launch --cpu --num_processes 2 train --epochs 5");
  const auto positive = CLI::Range(1, 1'000'000'000).description("");
  app.add_option("--data", options.data,
                 "Train on this directory of MNIST-format IDX files, gzipped or not")
      ->type_name("DIR");
  app.add_option("--checkpoint_dir", options.checkpoint_dir,
                 "Save here after each epoch and on a signal, and resume from here")
      ->type_name("DIR");
  app.option_defaults()->always_capture_default();
  app.add_option("--epochs", options.epochs, "Train for this many epochs")->check(positive);
  app.add_option("--batch_size", options.batch_size, "Give each rank this many images per step")
      ->check(positive);
  app.add_option("--seed", options.seed, "Seed the initial weights and the order of the data");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }
  return options;
}

}  // namespace train
