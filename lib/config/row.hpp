// Defines Setting, which describes one of accel's settings, and the Row builder with which the
// files in table/ list them all.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "base/text.hpp"

namespace accel::config {

inline constexpr int kMostRanks = 1 << 20;

/// The kinds of value that a setting can take.
enum class Type {
  toggle,     ///< True or false; the flag takes no value.
  boolean,    ///< True or false; the flag takes a value.
  integer,    ///< A whole number, or one of the row's choices, such as "auto".
  number,     ///< Any number, or one of the row's choices.
  choice,     ///< One of the row's choices, in any letter case.
  text,       ///< Any text.
  path,       ///< Text that names a file or a folder.
  address,    ///< A host name or an IP address.
  list,       ///< A list of texts. Each use of the flag adds an item.
  names,      ///< A list that may also be written with commas.
  indices,    ///< A list of numbers, written as `1`, `2,3` or `[0, 1]`.
  devices,    ///< "all", or a list of indices or UUIDs.
  booleans3,  ///< Three booleans.
  streams,    ///< torchrun's choice of stdout and stderr: `3`, or `0:1,1:2` by local rank.
  variables,  ///< A list of `NAME=VALUE` or `NAME`; in a file, a mapping.
};

/// A section of the help. A section with a block name is also a nested block of the config file.
enum class Section {
  command,  ///< Flags that say how to run a command. A config file cannot hold them.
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

/// How a value is spelled in its environment variable: unchanged, in lower case, or as Python's
/// True and False.
enum class Spelling { plain, lower, python };

/// Everything that accel knows about one setting.
struct Setting {
  /// The unique name, which is also the flag: "fsdp_version" is `--fsdp_version`.
  std::string_view key;
  Type type;
  std::string_view help;
  Section section = Section::job;
  /// The default value. Empty if there is none, or if accel detects the value.
  std::string_view default_value;
  std::string_view choices;   ///< The allowed words, such as "no|fp16|bf16".
  std::string_view synonyms;  ///< Old spellings of choices: "TPU=XLA|MPS=NO"
  std::int64_t min = 0;
  std::int64_t max = INT32_MAX;
  std::string_view unit;      ///< What a number counts, such as "seconds"; may be empty.
  std::string_view aliases;   ///< Other names of the flag: "nnodes", or "t" for `-t`.
  std::string_view file_key;  ///< The name in a config file, if that differs from `key`.
  std::string_view old_keys;  ///< Names that older files use in the same block: "a|b"
  std::string_view variable;  ///< The environment variable from which workers read the value.
  Spelling spelling = Spelling::plain;
  std::string_view question;  ///< The wizard's question; empty if the wizard does not ask.
  /// Why the setting has no effect in accel; shown if it is given as a flag.
  std::string_view ignored;
  bool common = false;      ///< True if the short help lists the flag.
  bool accel_only = false;  ///< True if accelerate rejects a config file that has this key.
  bool has_flag = true;

  bool in_file() const { return section != Section::command; }
  bool is_list() const;
  std::string_view block() const;
  std::string_view name_in_file() const { return file_key.empty() ? key : file_key; }
  /// Returns the name with its block, such as "fsdp_config.fsdp_version".
  std::string path() const;
  text::Strings choice_list() const { return text::split(choices, "|"); }
};

/// Builds a Setting at compile time: `Row("port", Type::integer, "Help").from(1).to(65535)`.
class Row {
  using Text = std::string_view;

  // `set` comes first because Clang can evaluate a constexpr template only if it is defined before
  // its use.
  template <typename Field>
  constexpr Row& set(Field& field, Field value) {
    field = value;
    return *this;
  }

 public:
  constexpr Row(Text key, Type type, Text help)
      : setting_{.key = key, .type = type, .help = help} {}

  constexpr Row& default_value(Text value) { return set(setting_.default_value, value); }
  constexpr Row& choices(Text list) { return set(setting_.choices, list); }
  constexpr Row& synonyms(Text list) { return set(setting_.synonyms, list); }
  constexpr Row& from(std::int64_t min) { return set(setting_.min, min); }
  constexpr Row& to(std::int64_t max) { return set(setting_.max, max); }
  constexpr Row& in_seconds() { return set(setting_.unit, Text("seconds")); }
  constexpr Row& aliases(Text list) { return set(setting_.aliases, list); }
  constexpr Row& file_key(Text name) { return set(setting_.file_key, name); }
  constexpr Row& old_keys(Text list) { return set(setting_.old_keys, list); }
  constexpr Row& ask(Text question) { return set(setting_.question, question); }
  constexpr Row& ignored(Text reason) { return set(setting_.ignored, reason); }
  constexpr Row& common() { return set(setting_.common, true); }
  constexpr Row& accel_only() { return set(setting_.accel_only, true); }
  constexpr Row& no_flag() { return set(setting_.has_flag, false); }
  constexpr Row& variable(Text name, Spelling spelling = Spelling::plain) {
    setting_.spelling = spelling;
    return set(setting_.variable, name);
  }

  constexpr const Setting& setting() const { return setting_; }

 private:
  Setting setting_;
};

struct Table {
  std::array<Setting, 200> rows{};  ///< Adding more rows than fit is a compile error.
  std::size_t size = 0;

  constexpr void add(Section section, std::initializer_list<Row> added) {
    for (const Row& row : added) {
      rows.at(size) = row.setting();
      rows[size++].section = section;
    }
  }
};

}  // namespace accel::config
