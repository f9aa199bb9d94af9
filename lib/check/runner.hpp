// Runs the checks of `accel test` for one rank.
//
// The launcher starts a worker for each rank: accel-check for C++, or check.py for Python. The
// worker starts `accel --check` as its child, which runs this code. The worker only carries out
// requests with its torch and reports the results. The checks, their order, deadlines, hints and
// table are here, so that both workers share them.
#pragma once

#include <optional>
#include <string>

#include "base/text.hpp"

namespace accel::check {

struct Options {
  std::optional<int> world_size;  ///< The number of ranks that the user asked for.
  double timeout = 60;            ///< Seconds for each check.
  std::string inject;             ///< The name of a check that the last rank fails on purpose.
  int socket = -1;                ///< The descriptor of the connection to the worker.
  std::string program;  ///< The worker's executable, with which more workers can be started.
  std::string script;   ///< The path of check.py if `program` is Python; otherwise empty.
};

/// Returns the names that Options::inject accepts.
text::Strings injectable_checks();

/// Runs all checks, and returns the code that the worker should exit with.
int run(const Options& options);

}  // namespace accel::check
