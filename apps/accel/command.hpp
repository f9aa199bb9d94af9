// The table of accel's subcommands, and the flags that each of them accepts.
#pragma once

#include <string_view>
#include <vector>

#include "base/text.hpp"
#include "config/config.hpp"
#include "config/load.hpp"
#include "host/host.hpp"

namespace accel {

/// The parsed flags and operands that a subcommand runs with.
struct Invocation {
  config::Config flags;
  text::Strings operands;
  /// The flags as words that can be parsed again, such as "--nproc_per_node=2".
  text::Strings flag_words;
};

/// Describes one subcommand, for the parser, the help, the completions and the man page.
struct Subcommand {
  std::string_view name;  ///< One or two words, such as "launch" or "config set".
  /// The operands as the usage line shows them, such as "KEY VALUE". Optional operands stand in
  /// brackets. If the text ends in "...]", every word after the first operand is an operand too.
  std::string_view operands;
  std::string_view summary;
  text::Strings examples;
  std::vector<config::Key> flags;  ///< The settings that the subcommand accepts as flags.
  bool takes_settings = false;     ///< True if it also accepts every config file setting.
  int (*run)(const Invocation&) = nullptr;
  /// True if no flags are parsed: `run` gets the subcommand's name and all later words as operands.
  bool verbatim = false;
};

/// One flag of a subcommand.
struct Flag {
  text::Strings names;  ///< The main name and then its aliases, all without dashes.
  config::Key setting;
  std::string_view fixed_value;  ///< The value that a shorthand such as `--cpu` sets.
  std::string_view help;
  bool common = false;  ///< True if --help lists the flag, and not only --help-all.

  bool takes_value() const { return fixed_value.empty() && setting->type != config::Type::toggle; }
};

/// Returns the flags that `command` accepts, in the order of the help's sections.
std::vector<Flag> flags_of(const Subcommand& command);
/// Returns a flag's name with its dashes: "-m" for "m", and "--module" for "module".
std::string dashed(const std::string& name);

Subcommand launch_command();
Subcommand resume_command();
Subcommand test_command();
std::vector<Subcommand> watch_commands();
Subcommand profile_command();
Subcommand debug_command();
Subcommand env_command();
std::vector<Subcommand> config_commands();
std::vector<Subcommand> accelerates_commands();
Subcommand completion_command();
Subcommand manual_command();

/// Returns all subcommands, in the order in which the help lists them.
const std::vector<Subcommand>& subcommands();

/// Merges the settings from all sources. Flags override what a scheduler such as Slurm decides (the
/// number of machines, for example), and both override the config file.
config::Loaded load_settings(const Invocation& invocation, const host::Host& host);

}  // namespace accel
