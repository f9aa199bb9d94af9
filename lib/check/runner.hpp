// `accel test`, as one rank runs it.
//
// A worker, accel-check or check.py, only does what it is asked to with its torch and says what it
// saw. It starts an accel that runs this: the checks, their order, deadlines, hints and table.
#pragma once

#include <optional>
#include <string>

#include "base/text.hpp"

namespace accel::check {

struct Options {
  std::optional<int> world_size;  ///< What the user asked for.
  double timeout = 60;
  std::string inject;   ///< The check that the last rank is to fail.
  int socket = -1;      ///< To the worker.
  std::string program;  ///< With the script, if there is one, this starts another such worker.
  std::string script;
};

text::Strings spoilable_checks();

/// Returns the code that the worker is to exit with.
int run(const Options& options);

}  // namespace accel::check
