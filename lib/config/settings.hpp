// The settings table. The file reader, the flags, the wizard, the workers' variables, the shell
// completions and the reference pages are all made from its rows.
#pragma once

#include <span>
#include <stdexcept>
#include <string_view>

#include "config/settings_core.hpp"
#include "config/settings_engines.hpp"

namespace accel::config {

/// Whose rules a command line follows where accelerate and torchrun differ.
enum class Dialect { accelerate, torchrun };

/// A template, so that only the files that name a key spend time on building it.
template <typename = void>
inline constexpr Table kTable = [] {
  Table table;
  add_core_settings(table);
  add_engine_settings(table);
  return table;
}();

std::span<const Setting> settings();
const Setting* find_setting(std::string_view key);

/// Names a row of the table. A literal that names none does not compile.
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

/// A key whose setting, if a literal names it, must have one of these types.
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

/// A flag that stands for one value of a setting, as `--use_fsdp` does.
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
  std::string_view block;  ///< "fsdp_config"; empty for keys at the top of the file.
};

std::span<const SectionInfo> sections();

}  // namespace accel::config
