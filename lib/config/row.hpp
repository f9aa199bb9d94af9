// One row of the settings table, and the notation in which the rows are written.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "base/text.hpp"

namespace accel::config {

inline constexpr int kMostRanks = 1 << 20;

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
enum class Section {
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

/// How a value is written into its variable.
enum class Spelling { plain, lower, python };

struct Setting {
  std::string_view key;  ///< Unique, and the flag's name: "fsdp_version" is `--fsdp_version`.
  Type type;
  std::string_view help;
  Section section = Section::job;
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
  std::string_view ignored;   ///< Why accel has no use for it, said when it is given as a flag.
  bool common = false;        ///< In the short help.
  bool own = false;           ///< A key that accelerate rejects in a file.
  bool has_flag = true;

  bool in_file() const { return section != Section::command; }
  bool is_list() const;
  std::string_view block() const;
  std::string_view name_in_file() const { return file_key.empty() ? key : file_key; }
  /// "fsdp_config.fsdp_version"
  std::string path() const;
  text::Strings choice_list() const { return text::split(choices, "|"); }
};

class Row {
  using Text = std::string_view;

  // Clang can evaluate a template only if it is defined before its use.
  template <typename Field>
  constexpr Row& set(Field& field, Field value) {
    field = value;
    return *this;
  }

 public:
  constexpr Row(Text key, Type type, Text help)
      : setting_{.key = key, .type = type, .help = help} {}

  constexpr Row& fallback(Text value) { return set(setting_.fallback, value); }
  constexpr Row& choices(Text list) { return set(setting_.choices, list); }
  constexpr Row& synonyms(Text list) { return set(setting_.synonyms, list); }
  constexpr Row& from(std::int64_t least) { return set(setting_.least, least); }
  constexpr Row& to(std::int64_t most) { return set(setting_.most, most); }
  constexpr Row& aliases(Text list) { return set(setting_.aliases, list); }
  constexpr Row& file_key(Text name) { return set(setting_.file_key, name); }
  constexpr Row& old_keys(Text list) { return set(setting_.old_keys, list); }
  constexpr Row& ask(Text question) { return set(setting_.question, question); }
  constexpr Row& ignored(Text reason) { return set(setting_.ignored, reason); }
  constexpr Row& common() { return set(setting_.common, true); }
  constexpr Row& own() { return set(setting_.own, true); }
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
