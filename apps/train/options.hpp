#pragma once

#include <cstdint>
#include <string>

namespace train {

struct Options {
  std::string data;
  std::string checkpoint_dir;
  int epochs = 20;
  int batch_size = 32;
  std::uint64_t seed = 0;
};

/// Ends the program after --help or a mistake.
Options parse_options(int argc, char** argv);

}  // namespace train
