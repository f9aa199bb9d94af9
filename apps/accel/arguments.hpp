#pragma once

#include <optional>
#include <string>
#include <vector>

#include "command.hpp"

namespace accel {

/// One use of a flag on a command line.
struct FlagUse {
  std::string typed;           ///< Without its value: "--nproc"
  std::string name;            ///< As the table spells that: "nproc_per_node"
  const Flag* flag = nullptr;  ///< Null if the subcommand has no such flag.
  std::optional<std::string> value;
  bool took_next = false;  ///< Whether the value was a word of its own.
};

struct Arguments {
  std::vector<FlagUse> uses;
  text::Strings operands;
  bool marked = false;  ///< Whether `--` stood before them.
};

/// Whether `flag`, without its dashes, is one by which torchrun lays out a job.
bool is_torchrun_layout_flag(std::string_view flag);

/// Takes the subcommand's name, of one or two words, off the front of `words`. Null if it is none.
const Subcommand* take_subcommand(text::Strings& words);

/// Takes apart the words after a subcommand's name. It refuses nothing, so a line may be
/// unfinished.
Arguments parse_arguments(const Subcommand& command, const std::vector<Flag>& flags,
                          const text::Strings& words);

}  // namespace accel
