// The notation in which the settings table is written.
#pragma once

#include <initializer_list>

#include "config/settings.hpp"

namespace accel::config {

class Row {
  using Text = std::string_view;

 public:
  Row(Text key, Type type, Text help) : setting_{.key = key, .type = type, .help = help} {}

  Row& fallback(Text value) { return set(setting_.fallback, value); }
  Row& choices(Text list) { return set(setting_.choices, list); }
  Row& synonyms(Text list) { return set(setting_.synonyms, list); }
  Row& from(std::int64_t least) { return set(setting_.least, least); }
  Row& to(std::int64_t most) { return set(setting_.most, most); }
  Row& aliases(Text list) { return set(setting_.aliases, list); }
  Row& file_key(Text name) { return set(setting_.file_key, name); }
  Row& old_keys(Text list) { return set(setting_.old_keys, list); }
  Row& ask(Text question) { return set(setting_.question, question); }
  Row& idle(Text reason) { return set(setting_.idle, reason); }
  Row& common() { return set(setting_.common, true); }
  Row& own() { return set(setting_.own, true); }
  Row& no_flag() { return set(setting_.has_flag, false); }
  Row& variable(Text name, Spelling spelling = Spelling::plain) {
    setting_.spelling = spelling;
    return set(setting_.variable, name);
  }

  const Setting& setting() const { return setting_; }

 private:
  template <typename Field>
  Row& set(Field& field, Field value) {
    field = value;
    return *this;
  }

  Setting setting_;
};

using Table = std::vector<Setting>;

inline void add(Table& table, Group group, std::initializer_list<Row> rows) {
  for (const Row& row : rows) table.emplace_back(row.setting()).group = group;
}

/// What accel itself acts on.
void add_core_settings(Table& table);
/// What accel passes on to the training engines inside Python workers.
void add_engine_settings(Table& table);

}  // namespace accel::config
