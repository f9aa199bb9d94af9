#include "command_line/checks.hpp"

#include <CLI/CLI.hpp>

#include "base/os/error.hpp"
#include "check/runner.hpp"

namespace accel {

int run_checks(int argc, char** argv) {
  check::Options options;
  CLI::App app("Checks this job's ranks; run it with accel test.", "accel-check");
  app.add_option("--world_size", options.world_size, "Expect this many ranks");
  app.add_option("--timeout", options.timeout, "Allow this many seconds for each check")
      ->check(CLI::Range(0.001, 86400.0));
  app.add_option("--inject", options.inject, "Make this check fail on the last rank")
      ->check(CLI::IsMember(check::injectable_checks()));
  // These options come from the worker process that starts `accel --check`, never from the user.
  // The empty group hides them from the help.
  app.add_option("--socket", options.socket)->required()->group("");
  app.add_option("--program", options.program)->required()->group("");
  app.add_option("--script", options.script)->group("");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUsage;
  }
  return check::run(options);
}

}  // namespace accel
