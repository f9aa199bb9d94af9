// Generates docs/reference/settings.md from the settings table, on standard output.
#include <fmt/format.h>

#include "config/settings.hpp"
#include "config/value.hpp"

namespace accel::config {
namespace {

std::string code(std::string_view word) { return word.empty() ? "" : fmt::format("`{}`", word); }

std::string flags_of(const Setting& setting) {
  text::Strings flags;
  if (setting.has_flag) flags.push_back(code(fmt::format("--{}", setting.key)));
  for (const std::string& alias : text::split(setting.aliases, "|")) {
    flags.push_back(code((alias.size() == 1 ? "-" : "--") + alias));
  }
  for (const Shorthand& shorthand : shorthands()) {
    if (shorthand.key != setting) continue;
    flags.push_back(fmt::format("`--{}` for {}", shorthand.flag, shorthand.value));
  }
  return text::join(flags, "<br>");
}

std::string meaning_of(const Setting& setting) {
  std::string meaning = fmt::format("{}.", setting.help);
  if (!setting.ignored.empty()) meaning += fmt::format(" No effect: {}.", setting.ignored);
  if (!setting.variable.empty()) meaning += fmt::format(" Sets `{}`.", setting.variable);
  for (const std::string& old : text::split(setting.old_keys, "|")) {
    meaning += fmt::format(" Formerly `{}`.", old);
  }
  return text::replace_all(text::replace_all(meaning, "$", "\\$"), "|", "\\|");
}

void print_group(const SectionInfo& section) {
  const bool in_file = section.section != Section::command;
  fmt::print("\n## {}\n\n", section.title);
  if (!in_file) fmt::print("No file holds these. Each command's `--help` says which it takes.\n\n");
  if (!section.block.empty()) fmt::print("In a file, these keys go under `{}`.\n\n", section.block);
  fmt::print("{}| Flag | Values | Default | Meaning |\n", in_file ? "| Key " : "");
  fmt::print("{}| --- | --- | --- | --- |\n", in_file ? "| --- " : "");
  for (const Setting& setting : settings()) {
    if (setting.section != section.section) continue;
    if (in_file)
      fmt::print("| {}{} ", code(setting.name_in_file()), setting.accel_only ? " †" : "");
    fmt::print("| {} | {} | {} | {} |\n", flags_of(setting), allowed_values(setting),
               code(setting.default_value), meaning_of(setting));
  }
}

}  // namespace
}  // namespace accel::config

int main() {
  fmt::print(
      "<!-- Made from the settings table: build/tests/bin/settings_page > docs/reference/settings.md -->\n"
      "# Settings\n\n"
      "Every key of the config file, and every flag. [Configuration](configuration.md) says where\n"
      "the file is and which source wins. A setting without a default is unset or detected.\n\n"
      "† marks accel's own keys. accelerate refuses a file that holds one.\n");
  for (const auto& section : accel::config::sections()) accel::config::print_group(section);
}
