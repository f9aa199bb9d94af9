#include "options.hpp"

#include <CLI/CLI.hpp>

#include "checks.hpp"

namespace accel::check {

Options parse_options(int argc, char** argv) {
  std::vector<std::string> spoilable;
  for (const Check& check : checks()) {
    if (check.kind == Check::spoilable) spoilable.emplace_back(check.name);
  }
  Options options;
  double seconds = options.timeout.count();
  CLI::App app("Checks this job's ranks; run it with accel test.");
  app.add_option("--world_size", options.world_size, "The number of ranks that was asked for");
  app.add_option("--timeout", seconds, "Seconds for each check")->check(CLI::Range(0.001, 86400.0));
  app.add_option("--inject", options.inject, "Make this check fail on the last rank")
      ->check(CLI::IsMember(spoilable));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }
  options.timeout = std::chrono::duration<double>(seconds);
  return options;
}

}  // namespace accel::check
