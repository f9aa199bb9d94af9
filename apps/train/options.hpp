// The command-line options of the example `train`.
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

/// Parses the command line. Exits after --help, or with code 2 after a usage error.
Options parse_options(int argc, char** argv);

}  // namespace train
