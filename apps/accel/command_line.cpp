#include "command_line.hpp"

#include <algorithm>
#include <filesystem>

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "config/resolve.hpp"
#include "config/value.hpp"
#include "foreign_flags.hpp"
#include "help.hpp"
#include "launch.hpp"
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

[[noreturn]] void refuse_command(const std::string& typed, const Subcommand* parent) {
  Strings names;
  for (const Subcommand& command : subcommands()) {
    if (&command != parent) names.emplace_back(command.name);
  }
  const bool meant_launch = typed.ends_with(".py") || typed.starts_with("--n");
  throw Error(fmt::format("unknown command '{}'; {}", typed,
                          meant_launch ? "did you mean 'accel launch " + typed + "'?"
                                       : did_you_mean(typed, names, "accel --help")) +
              text::lookalike_in(typed));
}

[[noreturn]] void refuse_flag(const Subcommand& command, const FlagUse& use) {
  if (const std::string_view advice = advice_on_foreign_flag(use.name); !advice.empty())
    throw Error(fmt::format("{} is {}", use.typed, advice));
  if (const std::string oddity = text::lookalike_in(use.typed); !oddity.empty())
    throw Error(fmt::format("unknown flag '{}'{}", text::escaped(use.typed), oddity));
  Strings names;
  for (const Flag& flag : flags_of(command))
    std::ranges::transform(flag.names, std::back_inserter(names), dashed);
  const std::string help =
      fmt::format("accel {} --help{}", command.name, command.takes_settings ? "-all" : "");
  throw Error(fmt::format("unknown flag '{}'; {}", text::escaped(use.typed),
                          did_you_mean("--" + use.name, names, help)));
}

/// What `word` means if it stands where a flag may.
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
      // torchrun takes any unique start of a flag, and `--nproc 4` is all over the tutorials.
      if (use.name.size() > 3 && name.starts_with(use.name) && is_torchrun_layout_flag(name)) {
        abbreviated.push_back({use.typed, name, &flag, use.value});
      }
    }
  }
  return abbreviated.size() == 1 ? abbreviated.front() : use;
}

void record(config::Config& flags, const FlagUse& use) {
  const Flag& flag = *use.flag;
  const config::Key key = flag.setting;
  if (flag.takes_value() && !use.value) {
    throw Error(fmt::format("{} needs a value: {}", use.typed, config::allowed_values(*key)));
  }
  std::string value = use.value.value_or("");
  const bool is_list = key->type == config::Type::names || key->type == config::Type::indices ||
                       key->type == config::Type::devices;
  if (use.value && text::trim(value, is_list ? ", " : "").empty())
    throw Error(use.typed + " has an empty value; is a shell variable unset?");
  if (!flag.takes_value() && value.empty()) value = "true";
  const config::Origin origin{config::Source::flag, dashed(use.name)};
  if (!flag.fixed_value.empty()) {
    if (config::parse_boolean(value) == false) return;
    if (config::parse_boolean(value) == true) value = flag.fixed_value;
  }
  if (is_torchrun_layout_flag(use.name)) flags.dialect = config::Dialect::torchrun;
  if (key == "num_machines" && text::contains(value, ":")) {
    const Strings range = text::split(value, ":");
    if (range.size() != 2 || !config::parse_value(*key, {range[0]}))
      throw Error(fmt::format("{} {} must be a number of machines, or MIN:MAX", origin.where,
                              config::excerpt(value)));
    flags.set("min_machines", {range[0]}, origin);
    value = range[1];
  }
  if (!flag.fixed_value.empty() && key == "distributed_type" && flags.given(key) &&
      flags.text(key) != value) {
    if (value == "MULTI_GPU" && flags.text(key) != "XLA") return;  // The engines imply it.
    if (flags.text(key) != "MULTI_GPU" || value == "XLA") {
      throw Error(fmt::format("{} and {} exclude each other", flags.cite(key), origin.where));
    }
  }
  Strings items = key->type == config::Type::list ? flags.list(key) : Strings{};
  items.push_back(std::move(value));
  flags.set(key, items, origin);
}

/// Whether the program is true, false or yes, and stands where a switch's value would.
bool may_be_stray_value(const Arguments& line) {
  const bool after_switch = !line.uses.empty() && line.uses.back().flag && !line.uses.back().value;
  return !line.marked && !line.operands.empty() && config::parse_boolean(line.operands[0]) &&
         (after_switch || (line.operands.size() > 1 && line.operands[1].ends_with(".py")));
}

/// Where a shell variable is unset, its flag takes the next word, and the rest of the line makes
/// no sense or another one.
void refuse_swallowed_program(const Arguments& line, const FlagUse& use) {
  const config::Key key = use.flag->setting;
  const std::string& value = *use.value;
  if (!value.empty() && text::trim(value, " \t\r").empty() && key != "log_line_prefix_template")
    throw Error(
        fmt::format("{} is '{}'{}", use.typed, text::escaped(value), text::lookalike_in(value)));

  std::error_code ignored;
  const bool is_script = value.ends_with(".py") && !std::filesystem::is_directory(value, ignored);
  const bool takes_programs = key == "python" || key == "health_check" || key == "on_failure";
  const bool is_program = takes_programs
                              ? is_script && !is_executable(value) && !text::contains(value, " ")
                              : is_script || is_executable(value);
  const bool runs_python = (!line.operands.empty() && line.operands[0].ends_with(".py")) ||
                           std::ranges::count(line.uses, "m", &FlagUse::name) > 0 ||
                           std::ranges::count(line.uses, "module", &FlagUse::name) > 0;
  const bool goes_wrong = line.operands.empty() || !line.uses.back().flag ||
                          may_be_stray_value(line) || !config::parse_value(*key, {value}) ||
                          (is_script && !runs_python && std::filesystem::exists(value, ignored));
  if (!is_program || !goes_wrong) return;
  throw Error(
      fmt::format("{0} is '{1}', which looks like the program; is a shell variable unset? If "
                  "this is its value, write {0}={1}",
                  use.typed, text::escaped(value)));
}

void check_program(const Arguments& line) {
  for (const FlagUse& use : line.uses) {
    if (!use.flag) return;
    if (use.took_next && use.flag->takes_value()) refuse_swallowed_program(line, use);
  }
  if (!may_be_stray_value(line)) return;
  const std::string& word = line.operands[0];
  if (line.operands.size() > 1 && line.operands[1].ends_with(".py")) {
    throw Error(
        fmt::format("'{0}' stands before {1}, but is no flag's value; remove it, or write "
                    "'-- {0}' to run the program {0}",
                    word, text::escaped(line.operands[1])));
  }
  const FlagUse& last = line.uses.back();
  if (last.flag->setting->in_file() && last.name != "cpu")
    log::warn(fmt::format("'{}' is the program here, and not the value of {}", word, last.typed));
}

/// Whether the word after a switch is meant as its value, as in `--same_network true train.py`.
bool is_value_of_switch(const Strings& words, std::size_t at, bool may_be_program) {
  if (at >= words.size() || !config::parse_boolean(words[at])) return false;
  const std::string& word = words[at];
  if (word.size() == 1 && word != "0" && word != "1") return false;
  if (!may_be_program) return true;
  if (at + 1 == words.size()) return word != "true" && word != "false" && word != "yes";
  // Unlike the programs true and false, yes does something with its arguments.
  const std::string& next = words[at + 1];
  return word != "yes" || next.starts_with('-') || next.ends_with(".py") ||
         text::contains(next, "/");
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

/// Records all the flags that it can, and then throws for the first thing that is wrong.
void understand(const Subcommand& command, const Arguments& line, config::Config& flags) {
  std::optional<Error> fault;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const Error& error) {
      if (!fault) fault = error;
    }
  };
  const auto refuse_wrong_values = [&] {
    if (const Strings problems = flags.problems(); !problems.empty()) throw Error(problems.front());
  };
  if (command.name == "launch") attempt([&] { check_program(line); });
  for (const FlagUse& use : line.uses) {
    // A wrong value before it may be why a word was taken for one of accel's flags.
    if (!use.flag) attempt(refuse_wrong_values);
    attempt([&] { use.flag ? record(flags, use) : refuse_flag(command, use); });
  }
  if (command.name == "launch" && line.operands.empty()) attempt(refuse_wrong_values);
  attempt([&] { check_operands(command, line.operands); });
  if (fault) throw Error(*fault);
}

}  // namespace

const Subcommand* take_subcommand(Strings& words) {
  for (auto length = std::min<std::size_t>(words.size(), 2); length > 0; --length) {
    const std::string name = text::join({words.begin(), words.begin() + length}, " ");
    const auto found = std::ranges::find(subcommands(), name, &Subcommand::name);
    if (found == subcommands().end()) continue;
    words.erase(words.begin(), words.begin() + length);
    return &*found;
  }
  return nullptr;
}

// CLI11 knows one spelling of a flag, and rewrites values such as [[aabb]]. So it parses a copy
// with one stand-in for each word, and how far it has come in that says which typed word it means.
Arguments parse_arguments(const Subcommand& command, const std::vector<Flag>& flags,
                          const Strings& words) {
  Arguments found;
  Strings unread;
  std::vector<bool> is_operand(words.size(), true);
  const auto take_flag = [&](bool with_next_word) {
    const std::size_t last = words.size() - unread.size() - 1;
    const std::size_t first = last - with_next_word;
    FlagUse& use = found.uses.emplace_back(identify(flags, words[first]));
    const std::string& next = words[last];
    use.took_next = with_next_word && !next.starts_with("--");
    if (use.took_next) use.value = next;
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
    // Only the flags in use are declared: all two hundred would take longer than starting the
    // ranks.
    if (parser.get_option_no_throw(name)) continue;
    parser.add_option(name, [=](const CLI::results_t&) { return take_flag(takes_next); })
        ->expected(takes_next ? 1 : 0)
        ->trigger_on_parse();
  }
  std::ranges::reverse(unread);
  try {
    parser.parse(unread);
  } catch (const CLI::ArgumentMismatch&) {
    take_flag(false);  // The line ends where a value should follow.
  }

  for (std::size_t index = 0; index < words.size(); ++index) {
    if (is_operand[index]) found.operands.push_back(words[index]);
  }
  const auto mark = std::ranges::find(found.operands, "--");
  if (mark != found.operands.end() && (!stops_at_operand || mark == found.operands.begin())) {
    found.operands.erase(mark);
    found.marked = true;
  }
  return found;
}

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
  const Subcommand* named = take_subcommand(words);
  if (!named) refuse_command(words[0], nullptr);
  const Subcommand& command = *named;
  if (command.verbatim) {
    words.emplace(words.begin(), command.name);
    return command.run({.operands = words});
  }
  if (command.operands.empty() && !words.empty() && !words[0].starts_with('-') &&
      !text::contains(command.name, " ")) {
    refuse_command(fmt::format("{} {}", command.name, words[0]), named);
  }

  const std::vector<Flag> flags = flags_of(command);
  const Arguments line = parse_arguments(command, flags, words);
  const auto other = std::ranges::find(line.uses, nullptr, &FlagUse::flag);
  if (other != line.uses.end() &&
      (other->name == "help_all" || other->name == "help" || other->name == "h")) {
    fmt::print("{}", help_for(command, other->name == "help_all"));
    return 0;
  }
  Invocation invocation{.operands = line.operands};
  try {
    understand(command, line, invocation.flags);
  } catch (const Error& error) {
    if (command.name != "launch" && command.name != "test") throw;
    return refuse_job(invocation, error);
  }
  log::set_level(config::log_level(invocation.flags));
  return command.run(invocation);
}

}  // namespace accel
