#include "command_line.hpp"

#include <algorithm>
#include <map>

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "command.hpp"
#include "config/value.hpp"
#include "help.hpp"
#include "version.hpp"

namespace accel {
namespace {

using text::Strings;

/// Whether `flag`, without its dashes, is one by which torchrun lays out a job.
bool is_torchrun_layout_flag(std::string_view flag) {
  static constexpr auto kFlags =
      std::to_array<std::string_view>({"nproc_per_node", "nnodes", "node_rank", "master_addr",
                                       "master_port", "standalone", "rdzv_endpoint", "rdzv_id"});
  return std::ranges::find(kFlags, flag) != kFlags.end();
}

std::string did_you_mean(std::string_view word, const Strings& candidates, std::string_view help) {
  const auto nearest = text::nearest(word, candidates);
  return nearest ? fmt::format("did you mean '{}'?", *nearest) : fmt::format("see '{}'", help);
}

/// Takes the subcommand's name, which is one or two words, off the front of `words`.
const Subcommand& take_subcommand(Strings& words) {
  const auto& all = subcommands();
  auto found = all.end();
  if (words.size() > 1)
    found = std::ranges::find(all, words[0] + " " + words[1], &Subcommand::name);
  const int length = found != all.end() ? 2 : 1;
  if (length == 1) found = std::ranges::find(all, words[0], &Subcommand::name);

  const bool unknown_verb = length == 1 && found != all.end() && found->operands.empty() &&
                            words.size() > 1 && !words[1].starts_with('-');
  if (found == all.end() || unknown_verb) {
    const std::string typed = unknown_verb ? words[0] + " " + words[1] : words[0];
    Strings names;
    for (const Subcommand& command : all) {
      if (command.name != words[0]) names.emplace_back(command.name);
    }
    const bool meant_launch = typed.ends_with(".py") || typed.starts_with("--n");
    throw Error(fmt::format("unknown command '{}'; {}", typed,
                            meant_launch ? "did you mean 'accel launch " + typed + "'?"
                                         : did_you_mean(typed, names, "accel --help")));
  }
  words.erase(words.begin(), words.begin() + length);
  return *found;
}

/// The flag that `typed` names, and which of its names that is.
std::pair<const Flag*, std::string> identify(const Subcommand& command,
                                             const std::vector<Flag>& flags,
                                             const std::string& typed) {
  const std::string name = text::replace_all(text::trim(typed, "-"), "-", "_");
  std::vector<std::pair<const Flag*, std::string>> abbreviated;
  for (const Flag& flag : flags) {
    for (const std::string& candidate : flag.names) {
      if (candidate == name) return {&flag, candidate};
      // torchrun takes any unique start of a flag, and `--nproc 4` is all over the tutorials.
      if (name.size() > 3 && candidate.starts_with(name) && is_torchrun_layout_flag(candidate)) {
        abbreviated.emplace_back(&flag, candidate);
      }
    }
  }
  if (abbreviated.size() == 1) return abbreviated.front();
  Strings names;
  for (const Flag& flag : flags)
    std::ranges::transform(flag.names, std::back_inserter(names), dashed);
  const std::string help =
      fmt::format("accel {} --help{}", command.name, command.takes_settings ? "-all" : "");
  throw Error(fmt::format("unknown flag '{}'; {}", typed, did_you_mean("--" + name, names, help)));
}

/// A command line with its flags set apart from its operands, and spelled as the table does.
struct Sorted {
  Strings canonical;
  std::map<std::string, const Flag*> used;
  Strings operands;
  std::optional<bool> help_all;  ///< Set if help was asked for.
};

/// CLI11 cannot leave all that follows the program untouched, so it is given only what precedes it.
Sorted sort_words(const Subcommand& command, const std::vector<Flag>& flags, const Strings& words) {
  Sorted sorted;
  for (auto word = words.begin(); word != words.end(); ++word) {
    const bool is_flag = word->size() > 1 && word->starts_with('-') && !text::to_number(*word);
    if (*word == "--" || (!is_flag && command.operands.ends_with("...]"))) {
      sorted.operands.insert(sorted.operands.end(), word + (*word == "--"), words.end());
      break;
    }
    if (!is_flag) {
      sorted.operands.push_back(*word);
    } else if (*word == "-h" || *word == "--help" || *word == "--help-all" ||
               *word == "--help_all") {
      sorted.help_all = word->ends_with("all");
      break;
    } else {
      // A short flag may have its value attached, as in -t3.
      const bool attached = word->size() > 2 && (*word)[1] != '-' && std::isdigit((*word)[2]);
      const std::size_t end = attached ? 2 : std::min(word->find('='), word->size());
      const auto [flag, name] = identify(command, flags, word->substr(0, end));
      sorted.used.emplace(name, flag);
      sorted.canonical.push_back(dashed(name));
      if (end < word->size()) {
        const std::string value = word->substr(attached ? end : end + 1);
        if (flag->takes_value() && (name.size() == 1 || !value.starts_with('-'))) {
          sorted.canonical.push_back(value);
        } else {
          sorted.canonical.back() += "=" + value;
        }
      } else if (flag->takes_value()) {
        if (word + 1 == words.end() || word[1].starts_with("--")) {
          throw Error(
              fmt::format("{} needs a value: {}", *word, config::allowed_values(*flag->setting)));
        }
        sorted.canonical.push_back(*++word);
      }
    }
  }
  return sorted;
}

void record(config::Config& flags, const Flag& flag, const std::string& name, std::string value) {
  const config::Key key = flag.setting;
  const config::Origin origin{config::Source::flag, dashed(name)};
  if (is_torchrun_layout_flag(name)) flags.dialect = config::Dialect::torchrun;
  if (!flag.fixed_value.empty()) {
    if (config::parse_boolean(value) == false) return;
    if (config::parse_boolean(value) == true) value = flag.fixed_value;
  }
  if (key == "num_machines" && text::contains(value, ":")) {
    const Strings range = text::split(value, ":");
    if (range.size() != 2 || range[0] != range[1]) {
      throw Error(
          fmt::format("{} {} asks for an elastic range of machines, which accel does not run; "
                      "give one number, and --max_restarts to survive failures",
                      origin.where, value));
    }
    value = range[0];
  }
  if (!flag.fixed_value.empty() && key == "distributed_type" && flags.given(key) &&
      flags.text(key) != value) {
    if (value == "MULTI_GPU" && flags.text(key) != "XLA") return;  // The engines imply it.
    if (flags.text(key) != "MULTI_GPU" || value == "XLA") {
      throw Error(fmt::format("{} and {} exclude each other", flags.cite(key), origin.where));
    }
  }
  const config::Type type = flag.setting->type;
  Strings items = type == config::Type::list ? flags.list(key) : Strings{};
  items.push_back(std::move(value));
  flags.set(key, items, origin);
}

config::Config parse_flags(const Sorted& sorted) {
  // Only the flags in use are declared: all two hundred would take longer than starting the ranks.
  config::Config flags;
  CLI::App parser;
  parser.set_help_flag();
  for (const auto& [name, flag] : sorted.used) {
    CLI::Option* option = flag->takes_value()
                              ? parser.add_option(dashed(name))->allow_extra_args(false)
                              : parser.add_flag(dashed(name));
    option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }
  try {
    parser.parse(Strings(sorted.canonical.rbegin(), sorted.canonical.rend()));
  } catch (const CLI::ParseError& error) {
    throw Error(error.what());
  }
  std::map<const CLI::Option*, std::size_t> seen;
  for (const CLI::Option* option : parser.parse_order()) {
    const std::string name = option->get_single_name();
    record(flags, *sorted.used.at(name), name, option->results().at(seen[option]++));
  }
  return flags;
}

void check_operands(const Subcommand& command, const Strings& operands) {
  const Strings wanted = text::split(command.operands, " ");
  const auto required =
      std::ranges::count_if(wanted, [](const std::string& name) { return name[0] != '['; });
  const std::string usage = "usage: " + synopsis(command);
  if (std::ssize(operands) < required) {
    throw Error(fmt::format("{} is missing; {}", wanted[operands.size()], usage));
  }
  if (operands.size() > wanted.size() && !command.operands.ends_with("...]")) {
    throw Error(fmt::format("unexpected '{}'; {}", operands[wanted.size()], usage));
  }
}

}  // namespace

int run_command_line(Strings words) {
  if (words.size() > 1 && words[0] == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  }
  if (words.empty() || words[0] == "-h" || words[0].starts_with("--help") || words[0] == "help") {
    fmt::print(words.empty() ? stderr : stdout, "{}", overview());
    return words.empty() ? kExitUsage : 0;
  }
  if (words[0] == "--version" || words[0] == "-V") {
    fmt::print("accel {}\n", ACCEL_VERSION);
    return 0;
  }
  const Subcommand& command = take_subcommand(words);
  const std::vector<Flag> flags = flags_of(command);
  const Sorted sorted = sort_words(command, flags, words);
  if (sorted.help_all) {
    fmt::print("{}", help_for(command, *sorted.help_all));
    return 0;
  }
  const Invocation invocation{parse_flags(sorted), sorted.operands};
  check_operands(command, invocation.operands);
  if (invocation.flags.is_on("quiet")) log::be_quiet();
  return command.run(invocation);
}

}  // namespace accel
