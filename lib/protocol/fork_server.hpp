// The messages from the supervisor to the fork server, and to its forked children. With --preload,
// that server imports the script's modules once and then forks the ranks.
//
// Paths, arguments and variables need not be UTF-8, so these messages go through `protect_bytes`.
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
    std::string why;      ///< Why the server cannot fork safely.
    std::string module;   ///< The module whose import made forking unsafe, if one did.
    /// What importing `module` did, such as "imports-torch". The supervisor only passes this on to
    /// the next fork server, in `left_out`.
    std::string effects;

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
  /// What the fork server's imports wrote to stdout and stderr. The child prints this again, so
  /// that its output looks as if it had done the imports itself.
  std::array<std::string, 2> printed;
  text::Strings arguments;
  bool is_rank = true;  ///< False for one of accel's own scripts, such as the store's host.

  ACCEL_FIELDS(RunCommand, parent, variables, cpus, printed, arguments, is_rank)
};

}  // namespace accel::protocol
