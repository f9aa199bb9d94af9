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
  if (!setting.ignored.empty()) meaning += fmt::format(" It has no effect: {}.", setting.ignored);
  if (!setting.variable.empty())
    meaning += fmt::format(" Ranks get the value in `{}`.", setting.variable);
  for (const std::string& old : text::split(setting.old_keys, "|")) {
    meaning += fmt::format(" Older files call it `{}`.", old);
  }
  return text::replace_all(text::replace_all(meaning, "$", "\\$"), "|", "\\|");
}

void print_group(const SectionInfo& section) {
  const bool in_file = section.section != Section::command;
  fmt::print("\n## {}\n\n", section.title);
  if (!in_file) {
    fmt::print(
        "These flags cannot be set in a config file. Each command's `--help` lists the ones that "
        "it takes.\n\n");
  }
  if (!section.block.empty())
    fmt::print("In a config file, these keys go under `{}`.\n\n", section.block);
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
      "<!-- Made from the settings table: build/tests/bin/settings_page > "
      "docs/reference/settings.md -->\n"
      "# Settings\n\n"
      "This page lists every flag and every key of the config file.\n"
      "[Config files](config-files.md) explains where the file is, and which value wins when a\n"
      "flag and the file disagree. You can write a flag with hyphens or underscores. A setting\n"
      "that has no default is either unset or detected at launch.\n\n"
      "`--nproc_per_node`, `--nnodes`, `--node_rank`, `--master_addr`, `--master_port`,\n"
      "`--standalone`, `--rdzv_endpoint` and `--rdzv_id` are\n"
      "[torchrun's layout flags](launch.md#torchruns-layout-flags). If you pass any of them,\n"
      "accel follows torchrun's defaults instead of accelerate's.\n\n"
      "† marks the keys that only accel knows. accelerate refuses a config file that contains "
      "one.\n");
  for (const auto& section : accel::config::sections()) accel::config::print_group(section);
}
