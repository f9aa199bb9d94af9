#include "config/config.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "config/value.hpp"
#include "config/yaml/document.hpp"

namespace accel::config {

std::string Entry::problem() const {
  std::string given = excerpt(text());
  // Quote only the name of the wrong variable, because values may be secrets.
  if (setting->type == Type::variables) {
    const auto wrong = std::ranges::find_if(
        items, [&](const std::string& item) { return !parse_value(*setting, {item}); });
    if (wrong != items.end()) given = excerpt(wrong->substr(0, wrong->find_first_of("=:")));
  }
  const std::string subject = origin.source == Source::flag
                                  ? origin.where
                                  : fmt::format("{}: {}", origin.where, setting->name_in_file());
  return fmt::format("{} is '{}', but must be {}{}", subject, given, allowed_values(*setting),
                     origin.source == Source::flag ? text::lookalike_in(text()) : "");
}

void Config::set(Key key, const text::Strings& raw, Origin origin) {
  const auto items = parse_value(*key, raw);
  entries_.push_back({key, items.value_or(raw), std::move(origin), items.has_value()});
}

void Config::merge(const Config& other) {
  entries_.insert(entries_.end(), other.entries_.begin(), other.entries_.end());
  if (other.dialect == Dialect::torchrun) dialect = other.dialect;
}

text::Strings Config::problems() const {
  text::Strings lines;
  for (const Entry& entry : entries_) {
    // Report an invalid value only if it takes effect. Every `env` entry does, because the
    // variables of all sources are combined. For other settings only the winning entry does.
    const auto takes_effect = [&] {
      return entry.setting->type == Type::variables || strongest(entry.setting) == &entry;
    };
    if (!entry.valid && takes_effect()) lines.push_back(entry.problem());
  }
  return lines;
}

Entry Config::get(Key key) const {
  if (const Entry* entry = strongest(key)) return *entry;
  return {key, text::split(key->default_value, ",")};
}

Source Config::source(Key key) const {
  const Entry* entry = strongest(key);
  return entry ? entry->origin.source : Source::built_in;
}

int Config::integer(KeyOf<Type::integer> key) const {
  return static_cast<int>(text::to_integer(text(key)).value_or(0));
}

double Config::number(KeyOf<Type::number> key) const {
  return text::to_number(text(key)).value_or(0);
}

std::string Config::cite(Key key) const {
  const Entry entry = get(key);
  if (entry.origin.source != Source::flag) {
    return fmt::format("{}: {} ({})", entry.setting->name_in_file(), entry.text(),
                       entry.origin.where);
  }
  const bool stands_alone = entry.setting->type == Type::toggle ||
                            std::ranges::any_of(shorthands(), [&](const Shorthand& shorthand) {
                              return text::trim(entry.origin.where, "-") == shorthand.flag;
                            });
  return stands_alone ? entry.origin.where : entry.origin.where + " " + entry.text();
}

const Entry* Config::strongest(Key key) const {
  const Entry* best = nullptr;
  for (const Entry& entry : entries_) {
    if (entry.setting != key) continue;
    if (!best || entry.origin.source >= best->origin.source) best = &entry;
  }
  return best;
}

}  // namespace accel::config
