#include "command_line/help.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

namespace accel {
namespace {

constexpr std::size_t kWidth = 100;

std::string_view placeholder(config::Type type) {
  using enum config::Type;
  switch (type) {
    case boolean: return "BOOL";
    case integer:
    case number: return "N";
    case choice: return "NAME";
    case path: return "PATH";
    case address: return "HOST";
    case streams: return "STREAMS";
    case variables: return "NAME[=VALUE]";
    case text:
    case list: return "TEXT";
    default: return "LIST";
  }
}

/// Formats one row of a two-column list. `right` starts at `column`, and wraps at kWidth.
std::string row(const std::string& left, std::string_view right, std::size_t column) {
  std::string lines;
  std::string line = "  " + left;
  for (bool first = true; const std::string& word : text::split(right, " ")) {
    if (first ? line.size() + 2 > column : line.size() + word.size() >= kWidth) {
      lines += std::exchange(line, "") + "\n";
    }
    line.resize(std::max(column, line.size() + 1), ' ');
    line += word;
    first = false;
  }
  return lines + line + "\n";
}

std::string list_commands(std::string_view prefix) {
  std::string lines;
  for (const Subcommand& command : subcommands()) {
    if (command.name.starts_with(prefix))
      lines += row(std::string(command.name), command.summary, 20);
  }
  return lines;
}

std::string list_examples(const text::Strings& examples) {
  return examples.empty() ? "" : "\nExamples:\n  " + text::join(examples, "\n  ") + "\n";
}

}  // namespace

std::string synopsis(const Subcommand& command) {
  const bool has_flags = command.takes_settings || !command.flags.empty();
  return std::string(text::trim(
      fmt::format("accel {}{} {}", command.name, has_flags ? " [FLAGS]" : "", command.operands)));
}

std::string signature(const Flag& flag) {
  text::Strings names = flag.names;
  std::ranges::stable_partition(names, [](const std::string& name) { return name.size() == 1; });
  std::ranges::transform(names, names.begin(), dashed);
  const std::string joined = text::join(names, ", ");
  return flag.takes_value() ? fmt::format("{} {}", joined, placeholder(flag.setting->type))
                            : joined;
}

std::string description(const Flag& flag) {
  const config::Setting& setting = *flag.setting;
  std::string words(flag.help);
  if (!setting.ignored.empty())
    return fmt::format("{}. It has no effect: {}", words, setting.ignored);
  if (!flag.takes_value()) return words;
  text::Strings notes;
  if (!setting.choices.empty()) {
    notes.push_back((setting.type == config::Type::choice ? "values: " : "also takes: ") +
                    text::join(setting.choice_list(), ", "));
  }
  if (!setting.default_value.empty())
    notes.push_back(fmt::format("default: {}", setting.default_value));
  return notes.empty() ? words : fmt::format("{} ({})", words, text::join(notes, "; "));
}

std::string overview() {
  return fmt::format(
      "accel: {}\n\nUsage: accel COMMAND [FLAGS]\n\nCommands:\n{}{}\nRun 'accel COMMAND --help' "
      "for a command's flags, and 'accel --version' for the version.\n",
      kTagline, list_commands(""),
      list_examples({"accel launch --nproc_per_node 4 train.py",
                     "accel launch --cpu --num_processes 2 train.py", "accel status",
                     "accel test"}));
}

std::string help_for(const Subcommand& command, bool all) {
  std::string help = fmt::format("{}\n\nUsage: {}\n", command.summary, synopsis(command));
  if (const std::string more = list_commands(std::string(command.name) + " "); !more.empty()) {
    help += "\nCommands:\n" + more;
  }
  std::optional<config::Section> section;
  int hidden = 0;
  for (const Flag& flag : flags_of(command)) {
    if (!all && !flag.common && command.takes_settings) {
      ++hidden;
      continue;
    }
    if (std::exchange(section, flag.setting->section) != flag.setting->section) {
      help += fmt::format("\n{}:\n", config::sections()[static_cast<int>(*section)].title);
    }
    help += row(signature(flag), description(flag), 34);
  }
  help += list_examples(command.examples);
  if (hidden > 0) {
    help += fmt::format(
        "\nWrite flags with hyphens or underscores. --help-all lists {} more flags.\n", hidden);
  }
  return help;
}

}  // namespace accel
