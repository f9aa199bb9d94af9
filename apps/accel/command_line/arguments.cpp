#include "command_line/arguments.hpp"

#include <algorithm>

#include <CLI/CLI.hpp>

#include "config/value.hpp"

namespace accel {
namespace {

/// Looks `word` up as a flag. Hyphens count as underscores, and the number of leading dashes does
/// not matter.
FlagUse identify(const std::vector<Flag>& flags, const std::string& word) {
  // A short flag may have its value attached, as in -t3.
  const bool is_short = word.size() > 2 && word[1] != '-' && word[2] >= '0' && word[2] <= '9';
  const std::size_t end = is_short ? 2 : word.find('=');
  FlagUse use{.typed = word.substr(0, end)};
  use.name = text::replace_all(text::trim(use.typed, "-"), "-", "_");
  if (end != word.npos) use.value = word.substr(is_short ? end : end + 1);

  std::vector<FlagUse> abbreviated;
  for (const Flag& flag : flags) {
    for (const std::string& name : flag.names) {
      if (name == use.name) return {use.typed, name, &flag, use.value};
      // Accept a unique prefix of torchrun's layout flags, as torchrun itself does: many tutorials
      // write `--nproc 4` for `--nproc_per_node 4`.
      if (use.name.size() > 3 && name.starts_with(use.name) && is_torchrun_layout_flag(name)) {
        abbreviated.push_back({use.typed, name, &flag, use.value});
      }
    }
  }
  return abbreviated.size() == 1 ? abbreviated.front() : use;
}

/// True if `words[at]`, which follows a switch, is the switch's value, as in `--same_network true
/// train.py`. With `may_be_program`, the word could also name the program true, false or yes.
bool is_value_of_switch(const text::Strings& words, std::size_t at, bool may_be_program) {
  if (at >= words.size() || !config::parse_boolean(words[at])) return false;
  const std::string& word = words[at];
  if (word.size() == 1 && word != "0" && word != "1") return false;
  if (!may_be_program) return true;
  if (at + 1 == words.size()) return word != "true" && word != "false" && word != "yes";
  // The programs true and false ignore their arguments, but `yes hello` is a real command. So yes
  // counts as a value only if a flag, a script or a path follows.
  const std::string& next = words[at + 1];
  return word != "yes" || next.starts_with('-') || next.ends_with(".py") ||
         text::contains(next, "/");
}

}  // namespace

bool is_torchrun_layout_flag(std::string_view flag) {
  static constexpr auto kFlags =
      std::to_array<std::string_view>({"nproc_per_node", "nnodes", "node_rank", "master_addr",
                                       "master_port", "standalone", "rdzv_endpoint", "rdzv_id"});
  return std::ranges::find(kFlags, flag) != kFlags.end();
}

const Subcommand* take_subcommand(text::Strings& words) {
  for (auto length = std::min<std::size_t>(words.size(), 2); length > 0; --length) {
    const std::string name = text::join({words.begin(), words.begin() + length}, " ");
    const auto found = std::ranges::find(subcommands(), name, &Subcommand::name);
    if (found == subcommands().end()) continue;
    words.erase(words.begin(), words.begin() + length);
    return &*found;
  }
  return nullptr;
}

// CLI11 cannot be given the user's own words. It would read -nproc as -n, take the program as the
// value of an empty `--flag=`, and rewrite the value [[aabb]] to [ab]. So CLI11 parses a copy with
// one placeholder for each word, and decides which words are flags, values and operands. The number
// of placeholders that are still unread tells each callback its position in `words`.
Arguments parse_arguments(const Subcommand& command, const std::vector<Flag>& flags,
                          const text::Strings& words) {
  Arguments found;
  text::Strings unread;  // The placeholders, which CLI11 removes as it parses.
  std::vector<bool> is_operand(words.size(), true);
  const auto take_flag = [&](bool with_next_word) {
    const std::size_t last = words.size() - unread.size() - 1;
    const std::size_t first = last - with_next_word;
    FlagUse& use = found.uses.emplace_back(identify(flags, words[first]));
    const std::string& next = words[last];
    // A word that starts with two dashes is never a value: in `--role --cpu`, the value is missing.
    use.value_is_next_word = with_next_word && !next.starts_with("--");
    if (use.value_is_next_word) use.value = next;
    is_operand[first] = is_operand[last] = false;
    return true;
  };

  const bool stops_at_operand = command.operands.ends_with("...]");
  CLI::App parser;
  parser.set_help_flag();
  parser.allow_extras()->prefix_command(stops_at_operand);
  for (const std::string& word : words) {
    if (word.size() < 2 || word[0] != '-' || word == "--" || text::to_number(word)) {
      unread.emplace_back(word == "--" ? "--" : "operand");
      continue;
    }
    const FlagUse use = identify(flags, word);
    const bool takes_next =
        use.flag && !use.value &&
        (use.flag->takes_value() ||
         is_value_of_switch(words, unread.size() + 1, !command.operands.empty()));
    const std::string& name =
        unread.emplace_back("--" + (use.flag ? use.name : "other") + (takes_next ? ".value" : ""));
    // Declare to CLI11 only the flags that the user typed. It compares each new option with all
    // earlier ones, so declaring all two hundred would take longer than starting the ranks.
    if (parser.get_option_no_throw(name)) continue;
    parser.add_option(name, [=](const CLI::results_t&) { return take_flag(takes_next); })
        ->expected(takes_next ? 1 : 0)
        ->trigger_on_parse();
  }
  std::ranges::reverse(unread);
  try {
    parser.parse(unread);
  } catch (const CLI::ArgumentMismatch&) {
    take_flag(false);  // The last word is a flag whose value is missing.
  }

  for (std::size_t index = 0; index < words.size(); ++index) {
    if (is_operand[index]) found.operands.push_back(words[index]);
  }
  const auto separator = std::ranges::find(found.operands, "--");
  // accel drops a `--` before or directly after the program. A later `--` is the program's own.
  if (separator != found.operands.end() &&
      (!stops_at_operand || separator - found.operands.begin() <= 1)) {
    found.has_separator = !stops_at_operand || separator == found.operands.begin();
    found.operands.erase(separator);
  }
  return found;
}

}  // namespace accel
