// The messages from the supervisor to the fork server of --preload, and to its forked children.
//
// Their texts are paths, arguments and variables, so they travel through `protect_bytes`.
#pragma once

#include <array>
#include <map>

#include "base/os/process.hpp"
#include "base/text.hpp"
#include "protocol/shared/envelope.hpp"

namespace accel::protocol {

/// Asks the fork server for `count` children. Each child connects to the supervisor and waits.
struct Fork {
  static constexpr auto kType = "fork";

  struct Reply {
    bool forked = false;  ///< If false, this server is unusable and a new one must be started.
    std::string why;      ///< Why the server is unusable.
    std::string module;   ///< The module whose import made it so, if one did.
    std::string effects;  ///< What importing that module did. Only the next server reads this.

    ACCEL_FIELDS(Reply, forked, why, module, effects)
  };

  int count = 0;
  text::Strings modules;         ///< The modules to import besides those that the script imports.
  text::Strings rank_variables;  ///< The variables that differ between ranks or attempts.
  /// The modules that must not be imported, each with the `effects` that an earlier server found.
  std::map<std::string, std::string> left_out;

  ACCEL_FIELDS(Fork, count, modules, rank_variables, left_out)
};

/// Turns a forked child into the process that the supervisor would otherwise have executed. The
/// child's standard streams come with this message, as descriptors.
struct RunCommand {
  static constexpr auto kType = "run";

  int parent = 0;         ///< The supervisor's pid.
  Environment variables;  ///< The variables that differ from the fork server's.
  std::vector<int> cpus;
  /// What the imports wrote to stdout and stderr. A rank writes it again, as if it had imported.
  std::array<std::string, 2> printed;
  text::Strings arguments;
  bool is_rank = true;  ///< False for one of accel's own scripts, such as the store's host.

  ACCEL_FIELDS(RunCommand, parent, variables, cpus, printed, arguments, is_rank)
};

}  // namespace accel::protocol
