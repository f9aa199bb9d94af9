#pragma once

#include <string_view>
#include <vector>

#include "base/text.hpp"
#include "config/config.hpp"
#include "config/load.hpp"
#include "host/host.hpp"

namespace accel {

/// A command line, taken apart.
struct Invocation {
  config::Config flags;
  text::Strings operands;
};

/// A subcommand. The parser, the help, the completions and the man page all read this.
struct Subcommand {
  std::string_view name;  ///< "launch", "config set"
  std::string_view
      operands;  ///< "KEY VALUE". If it ends in "...]", flags stop at the first operand.
  std::string_view summary;
  text::Strings examples;
  std::vector<config::Key> flags;  ///< The settings that it takes as flags.
  bool takes_settings = false;     ///< And every setting that a file can hold.
  int (*run)(const Invocation&) = nullptr;
  bool verbatim = false;  ///< Whether all its words are operands, its own name first.
};

/// One flag of a subcommand.
struct Flag {
  text::Strings names;  ///< Without dashes; the first is the main one.
  config::Key setting;
  std::string_view fixed_value;  ///< What a shorthand such as `--cpu` sets.
  std::string_view help;
  bool common = false;

  bool takes_value() const { return fixed_value.empty() && setting->type != config::Type::toggle; }
};

/// In the order of the help's sections.
std::vector<Flag> flags_of(const Subcommand& command);
/// "-m", "--module"
std::string dashed(const std::string& name);

Subcommand launch_command();
Subcommand test_command();
std::vector<Subcommand> watch_commands();
Subcommand env_command();
std::vector<Subcommand> config_commands();
std::vector<Subcommand> accelerates_commands();
Subcommand completion_command();
Subcommand manual_command();

const std::vector<Subcommand>& subcommands();

/// The flags, merged over the scheduler's layout and the config file.
config::Loaded load_settings(const Invocation& invocation, const host::Host& host);

}  // namespace accel
