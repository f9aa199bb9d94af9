// Splits a command line into its subcommand, flags and operands, in accelerate's and torchrun's
// spellings.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "command.hpp"

namespace accel {

/// One use of a flag on a command line.
struct FlagUse {
  std::string typed;           ///< The flag as the user typed it, without its value: "--nproc".
  std::string name;            ///< The same flag as the settings table spells it: "nproc_per_node".
  const Flag* flag = nullptr;  ///< Null if the subcommand has no such flag.
  std::optional<std::string> value;
  bool value_is_next_word = false;  ///< True for `--role a`, and false for `--role=a`.
};

/// The words after a subcommand's name, sorted into flags and operands.
struct Arguments {
  std::vector<FlagUse> uses;
  text::Strings operands;
  bool has_separator = false;  ///< True if `--` ended accel's flags.
};

/// True if `flag`, given without dashes, is one of torchrun's flags that say where and how many
/// ranks run, such as nnodes or nproc_per_node.
bool is_torchrun_layout_flag(std::string_view flag);

/// Removes a subcommand's name, of one or two words, from the front of `words`, and returns that
/// subcommand. Returns null if `words` does not start with a subcommand.
const Subcommand* take_subcommand(text::Strings& words);

/// Parses the words after a subcommand's name. Unknown flags and missing values are returned and
/// not refused, because shell completion parses unfinished lines.
Arguments parse_arguments(const Subcommand& command, const std::vector<Flag>& flags,
                          const text::Strings& words);

}  // namespace accel
