// The settings table. The file reader, the flags, the wizard, the workers' variables, the shell
// completions and the reference pages are all made from its rows.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"

namespace accel::config {

enum class Type {
  toggle,     ///< True or false, by a flag that takes no value.
  boolean,    ///< True or false, by a flag that takes one.
  integer,    ///< Or one of the row's choices, such as "auto".
  number,     ///< Likewise.
  choice,     ///< One of the row's choices, in any letter case.
  text,       ///< Anything.
  path,       ///< Text that names a file or a folder.
  address,    ///< A host name or an IP address.
  list,       ///< Texts. A flag adds one each time that it is given.
  names,      ///< A list that may also be written with commas.
  indices,    ///< A list of numbers, written as `1`, `2,3` or `[0, 1]`.
  devices,    ///< "all", or a list of indices or UUIDs.
  booleans3,  ///< Three booleans.
  streams,    ///< torchrun's choice of stdout and stderr: `3`, or `0:1,1:2` by local rank.
  variables,  ///< A list of `NAME=VALUE` or `NAME`; in a file, a mapping.
};

/// A section of the help and, for those with a block name, a nested block of the file.
enum class Group {
  command,  ///< Flags that say how to run a command. No file holds them.
  job,
  machines,
  supervision,
  output,
  dynamo,
  deepspeed,
  fsdp,
  megatron,
  fp8,
  parallelism,
  mpi,
  tpu,
  sagemaker,
};

struct GroupInfo {
  Group group;
  std::string_view title;
  std::string_view block;  ///< "fsdp_config"; empty for keys at the top of the file.
};

/// How a value is written into its variable.
enum class Spelling { plain, lower, python };

struct Setting {
  std::string_view key;  ///< Unique, and the flag's name: "fsdp_version" is `--fsdp_version`.
  Type type;
  std::string_view help;
  Group group = Group::job;
  std::string_view fallback;  ///< The default. Empty if there is none, or it is detected.
  std::string_view choices;   ///< "no|fp16|bf16"
  std::string_view synonyms;  ///< Old spellings of choices: "TPU=XLA|MPS=NO"
  std::int64_t least = 0;
  std::int64_t most = INT32_MAX;
  std::string_view aliases;   ///< Other flags: "nnodes", or "t" for `-t`.
  std::string_view file_key;  ///< Its name in the file, where that is not `key`.
  std::string_view old_keys;  ///< Names that older files use in the same block: "a|b"
  std::string_view variable;  ///< What workers read it from.
  Spelling spelling = Spelling::plain;
  std::string_view question;  ///< What the wizard asks, if it asks.
  std::string_view idle;      ///< Why accel has no use for it, said when it is given as a flag.
  bool common = false;        ///< In the short help.
  bool own = false;           ///< A key that accelerate rejects in a file.
  bool has_flag = true;

  bool in_file() const { return group != Group::command; }
  bool is_list() const;
  std::string_view block() const;
  std::string_view name_in_file() const { return file_key.empty() ? key : file_key; }
  /// "fsdp_config.fsdp_version"
  std::string path() const;
  text::Strings choice_list() const { return text::split(choices, "|"); }
};

/// A flag that stands for one value of a setting, as `--use_fsdp` does.
struct Shorthand {
  std::string_view flag;
  std::string_view key;
  std::string_view value;
  std::string_view help;
  bool common = false;
};

std::span<const Setting> settings();
std::span<const Shorthand> shorthands();
std::span<const GroupInfo> groups();

const Setting* find_setting(std::string_view key);
/// For a key that the code names. Throws std::logic_error if the table lacks it.
const Setting& setting(std::string_view key);

/// Whether `flag`, without its dashes, is one by which torchrun lays out a job.
bool is_torchrun_layout_flag(std::string_view flag);

}  // namespace accel::config
