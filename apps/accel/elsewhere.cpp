#include "elsewhere.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "placement/agent.hpp"
#include "placement/crew.hpp"
#include "placement/layout.hpp"
#include "placement/mpirun.hpp"
#include "placement/preview.hpp"

namespace accel {
namespace {

int run_request(const placement::Request& request) {
  const auto command = std::ranges::find(subcommands(), request.subcommand, &Subcommand::name);
  if (command == subcommands().end() || !command->takes_settings) {
    throw Error("cannot place 'accel " + text::printable(request.subcommand) + "'");
  }
  if (request.settings.is_on("quiet")) log::be_quiet();
  return command->run({.flags = request.settings, .operands = request.operands, .settled = true});
}

}  // namespace

std::optional<int> launch_elsewhere(std::string_view subcommand, const Invocation& invocation,
                                    const config::Config& config,
                                    const std::optional<std::string>& config_file,
                                    const host::Host& host) {
  if (invocation.settled) return std::nullopt;
  placement::Request request{
      .subcommand = std::string(subcommand), .operands = invocation.operands, .settings = config};
  if (config_file) request.settings.set("config_file", {*config_file}, {config::Source::flag});

  text::Strings warnings;
  const auto layout = placement::lay_out(request, host, warnings);
  for (const std::string& warning : warnings) log::warn(warning);
  if (!layout) return std::nullopt;

  if (layout->engine == placement::Engine::by_hand) {
    return run_request(layout->launchers.front().request);
  }
  if (config.is_on("dry_run")) {
    placement::preview(*layout, warnings, config.is_on("json"));
    return 0;
  }
  return layout->engine == placement::Engine::ssh ? placement::run_crew(*layout, host)
                                                  : placement::run_mpirun(*layout, host);
}

int run_placed() { return placement::serve(run_request); }

}  // namespace accel
