// `accel completion` prints a shell's completion script. The script asks `accel completion words`
// for its candidates, so an installed script stays right when accel gains flags.
#include <map>

#include <fmt/format.h>

#include "base/os/error.hpp"
#include "command_line/arguments.hpp"

namespace accel {
namespace {

using text::Strings;

const std::map<std::string, std::string_view> kScripts{
    {"bash", R"sh(_accel() {
  local IFS=$'\n'
  COMPREPLY=($("$1" completion words "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null | cut -f1))
}
complete -o default -F _accel accel
)sh"},
    {"zsh", R"sh(#compdef accel
_accel() {
  local -a found
  found=(${(f)"$($words[1] completion words "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then
    found=(${found/$'\t'/:})
    _describe accel found
  else
    _files
  fi
}
if [[ $funcstack[1] == _accel ]]; then _accel "$@"; else compdef _accel accel; fi
)sh"},
    {"fish", R"sh(function __accel_words
    set -l typed (commandline -opc)
    set -l current (commandline -ct)
    $typed[1] completion words $typed[2..-1] "$current" 2>/dev/null
end
complete -c accel -f -n '__accel_words | string length -q' -a '(__accel_words)'
)sh"},
};

/// Maps each word that may be offered to its description.
using Candidates = std::map<std::string, std::string_view>;

Candidates values_of(const config::Setting& setting) {
  Candidates values;
  const bool boolean =
      setting.type == config::Type::boolean || setting.type == config::Type::toggle;
  for (const std::string& value : boolean ? Strings{"true", "false"} : setting.choice_list())
    values[value];
  return values;
}

/// Returns the words that may follow `before`, where `current` is the word being typed. If there
/// are none, the shell offers file names.
Candidates candidates(Strings before, const std::string& current) {
  Candidates found;
  const std::string typed = text::join(before, " ") + (before.empty() ? "" : " ");
  for (const Subcommand& each : subcommands()) {
    if (each.name.starts_with(typed) && !text::contains(each.name.substr(typed.size()), " ")) {
      found.emplace(each.name.substr(typed.size()), each.summary);
    }
  }
  const Subcommand* command = take_subcommand(before);
  if (!command) return found;
  if (command->name == "completion") return {{"bash", ""}, {"fish", ""}, {"zsh", ""}};

  std::erase(before, "=");  // bash splits --flag=value into three words.
  const std::vector<Flag> flags = flags_of(*command);
  const auto [uses, operands, has_separator] = parse_arguments(*command, flags, before);
  if (!operands.empty() && command->operands.ends_with("...]")) return {};
  const Flag* last = uses.empty() || uses.back().value ? nullptr : uses.back().flag;
  if (last && last->takes_value()) return values_of(*last->setting);
  if (current.starts_with('-')) {
    const bool hyphens = text::contains(text::trim(current, "-"), "-");
    for (const Flag& flag : flags) {
      for (const std::string& name : flag.names) {
        found.emplace(dashed(hyphens ? text::replace_all(name, "_", "-") : name), flag.help);
      }
    }
  } else if (command->operands.starts_with("KEY") && operands.empty()) {
    for (const config::Setting& setting : config::settings()) {
      if (setting.in_file()) found.emplace(setting.key, setting.help);
    }
  } else if (command->operands == "KEY VALUE" && config::find_setting(operands[0])) {
    return values_of(*config::find_setting(operands[0]));
  }
  return found;
}

int complete(const Invocation& invocation) {
  const Strings& words = invocation.operands;
  if (words[0] == "words" && words.size() > 1) {
    for (const auto& [word, help] :
         candidates({words.begin() + 1, words.end() - 1}, words.back())) {
      if (word.starts_with(words.back())) fmt::print("{}\t{}\n", word, help);
    }
    return 0;
  }
  const auto script = kScripts.find(words[0]);
  if (script == kScripts.end()) {
    throw Error(
        fmt::format("accel has no completion for '{}'; choose bash, zsh or fish", words[0]));
  }
  fmt::print("{}", script->second);
  return 0;
}

}  // namespace

Subcommand completion_command() {
  return {.name = "completion",
          .operands = "SHELL [...]",
          .summary = "Print the completion script for bash, zsh or fish",
          .examples = {"source <(accel completion bash)", "accel completion fish | source"},
          .run = complete};
}

}  // namespace accel
