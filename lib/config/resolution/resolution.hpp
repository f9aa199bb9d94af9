// The state that the steps of config::resolve() share as they turn settings into Options, and the
// declarations of the steps in machines.cpp and variables.cpp.
#pragma once

#include <fmt/format.h>

#include "config/resolve.hpp"
#include "config/scheduler.hpp"

namespace accel::config {

/// The options resolved so far, and the warnings and errors found on the way.
struct Resolution {
  const Config& config;
  std::optional<Scheduler> scheduler;
  const Environment& environment;
  text::Strings& warnings;
  text::Strings errors;
  Options options;

  bool given_as_flag(Key key) const { return config.source(key) == Source::flag; }
  /// True if `key` comes from a strictly stronger Source than `other`, as when `key` is a flag and
  /// `other` is in the config file.
  bool overrules(Key key, Key other) const { return config.source(key) > config.source(other); }
  std::string cite(Key key) const { return text::printable(config.cite(key)); }

  template <typename Value>
  Cited<Value> cited(Key key, Value value) const {
    return {std::move(value), config.given(key), cite(key)};
  }

  void reject_both(Key one, Key other) {
    errors.push_back(fmt::format("{} and {} cannot be used together; remove one of them", cite(one),
                                 cite(other)));
  }

  /// Warns that `key` has no effect, but only if the user gave it as a flag. `why` completes the
  /// warning's sentence.
  void warn_ignored(Key key, std::string_view why) {
    if (!given_as_flag(key)) return;
    warnings.push_back(fmt::format("{} has no effect{}", config.get(key).origin.where, why));
  }
};

/// Collects the `env` variables of all sources. They add up, and a flag overrides a variable of the
/// same name from the file.
void collect_users_variables(Resolution& job);
/// Chooses the hosts on which accel starts the job through ssh or mpirun, if any.
void resolve_hosts(Resolution& job);
/// Resolves the number of machines, this machine's rank and the rendezvous endpoint. Call
/// `resolve_hosts` first.
void resolve_machines(Resolution& job);
/// Turns the settings for accelerate and its engines into environment variables.
void resolve_variables(Resolution& job);

}  // namespace accel::config
