// `accel man` prints the manual page, from the same tables as --help.
#include <fmt/format.h>

#include "command_line/help.hpp"
#include "version.hpp"

namespace accel {
namespace {

/// Escapes text for roff. The leading `\&` keeps a dot at the start from being read as a request.
std::string roff(std::string_view words) {
  return "\\&" + text::replace_all(text::replace_all(words, "\\", "\\e"), "-", "\\-");
}

void print_entry(std::string_view term, std::string_view meaning) {
  fmt::print(".TP\n\\fB{}\\fR\n{}\n", roff(term), roff(meaning));
}

int print_manual(const Invocation&) {
  fmt::print(".TH ACCEL 1 \"\" \"accel {}\"\n.SH NAME\naccel \\- {}\n.SH COMMANDS\n", ACCEL_VERSION,
             kTagline);
  for (const Subcommand& command : subcommands()) {
    fmt::print(".SS {}\n{}.\n", roff(synopsis(command)), roff(command.summary));
    if (command.takes_settings)
      fmt::print("This command also takes every flag listed under SETTINGS.\n");
    for (const Flag& flag : flags_of(command)) {
      if (!command.takes_settings || !flag.setting->in_file())
        print_entry(signature(flag), description(flag));
    }
    fmt::print(".PP\n.EX\n");
    for (const std::string& example : command.examples) fmt::print("{}\n", roff(example));
    fmt::print(".EE\n");
  }

  fmt::print(
      ".SH SETTINGS\nWrite flags with hyphens or underscores. A flag overrides the config file.\n");
  const std::vector<Flag> flags = flags_of({.takes_settings = true});
  for (const config::SectionInfo& section : config::sections()) {
    for (bool first = true; const Flag& flag : flags) {
      if (flag.setting->section != section.section) continue;
      if (first) fmt::print(".SS {}\n", roff(section.title));
      first = false;
      print_entry(signature(flag), description(flag));
    }
  }

  fmt::print(
      ".SH FILES\naccel reads one config file: the first of these that is given or exists.\n");
  print_entry("--config_file, $ACCEL_CONFIG_FILE",
              "This flag, or else this variable, names the file.");
  print_entry("$XDG_CONFIG_HOME/accel/default_config.yaml", "'accel config' writes this file.");
  print_entry("$HF_HOME/accelerate/default_config.yaml",
              "This is accelerate's file. accel reads it and does not change it.");
  fmt::print(
      ".SH EXIT STATUS\naccel exits with 0 if every rank succeeds. Otherwise it exits with the "
      "code of the rank that caused the failure, or with one of these codes.\n");
  print_entry("2", "A flag or the config file is wrong.");
  print_entry("124", "The job hung, the rendezvous timed out, or a machine was lost.");
  print_entry("126, 127", "The program cannot be executed (126), or cannot be found (127).");
  print_entry("128+N", "Signal N killed the rank that caused the failure, or stopped accel.");
  return 0;
}

}  // namespace

Subcommand manual_command() {
  return {.name = "man",
          .summary = "Print the manual page",
          .examples = {"accel man | man -l -"},
          .run = print_manual};
}

}  // namespace accel
