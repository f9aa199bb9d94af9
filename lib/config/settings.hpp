// The settings table, with one row for each setting. The file reader, the flags, the wizard, the
// workers' variables, the shell completions and the reference page are all generated from its rows.
#pragma once

#include <span>
#include <stdexcept>
#include <string_view>

#include "config/table/core.hpp"
#include "config/table/engines.hpp"

namespace accel::config {

/// Whose rules the command line follows in the cases where accelerate and torchrun behave
/// differently.
enum class Dialect { accelerate, torchrun };

/// The description of every setting, built at compile time. It is a template so that only the
/// source files that name a Key spend compile time on building it.
template <typename = void>
inline constexpr Table kTable = [] {
  Table table;
  add_core_settings(table);
  add_engine_settings(table);
  return table;
}();

std::span<const Setting> settings();
const Setting* find_setting(std::string_view key);

/// Refers to one row of the settings table. A string literal that names no setting is a compile
/// error.
class Key {
 public:
  template <typename Lazy = void>
  consteval Key(const char* literal) {
    const std::string_view name = literal;
    while (kTable<Lazy>.rows[index_].key != name) {
      if (++index_ == kTable<Lazy>.size) throw std::logic_error("there is no such setting");
    }
  }
  Key(const Setting& row) : index_(&row - settings().data()) {}

  const Setting& operator*() const { return settings()[index_]; }
  const Setting* operator->() const { return &**this; }
  bool operator==(const Key&) const = default;

 protected:
  std::size_t index_ = 0;
};

/// A Key for a setting of one of the types `kTypes`. A string literal that names a setting of
/// another type is a compile error.
template <Type... kTypes>
class KeyOf : public Key {
 public:
  template <typename Lazy = void>
  consteval KeyOf(const char* literal) : Key(literal) {
    const Type type = kTable<Lazy>.rows[index_].type;
    if (((type != kTypes) && ...)) throw std::logic_error("the setting has another type");
  }
  KeyOf(Key key) : Key(key) {}
  KeyOf(const Setting& row) : Key(row) {}
};

/// A flag that stands for one value of a setting: `--use_fsdp` sets distributed_type to FSDP.
struct Shorthand {
  std::string_view flag;
  Key key;
  std::string_view value;
  std::string_view help;
  bool common = false;
};

std::span<const Shorthand> shorthands();

struct SectionInfo {
  Section section;
  std::string_view title;
  /// The block in a config file, such as "fsdp_config"; empty for top-level keys.
  std::string_view block;
};

std::span<const SectionInfo> sections();

}  // namespace accel::config
