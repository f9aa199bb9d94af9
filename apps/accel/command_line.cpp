#include "command_line.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "arguments.hpp"
#include "base/log.hpp"
#include "base/os/error.hpp"
#include "config/resolve.hpp"
#include "config/value.hpp"
#include "foreign_flags.hpp"
#include "help.hpp"
#include "launch.hpp"
#include "unset_variables.hpp"
#include "version.hpp"

namespace accel {
namespace {

using text::Strings;

std::string did_you_mean(std::string_view word, const Strings& candidates, std::string_view help) {
  auto nearest = text::nearest(word, candidates);
  const auto goes_on = [&](const std::string& name) {
    return name.starts_with(fmt::format("{}_", word));
  };
  if (!nearest && std::ranges::count_if(candidates, goes_on) == 1)
    nearest = *std::ranges::find_if(candidates, goes_on);
  return nearest ? fmt::format("did you mean '{}'?", *nearest) : fmt::format("see '{}'", help);
}

[[noreturn]] void refuse_command(const std::string& typed, const Subcommand* parent) {
  Strings names;
  for (const Subcommand& command : subcommands()) {
    if (&command != parent) names.emplace_back(command.name);
  }
  if (typed == "run") throw Error("unknown command 'run'; did you mean 'launch'?");
  const bool meant_launch = typed.ends_with(".py") || typed.starts_with("--n");
  const std::string rest = parent ? typed.substr(parent->name.size() + 1) : typed;
  throw Error(fmt::format("unknown command '{}'; {}", typed,
                          meant_launch ? "did you mean 'accel launch " + rest + "'?"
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
