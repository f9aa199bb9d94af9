#include "command_line/command_line.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "command_line/arguments.hpp"
#include "command_line/help.hpp"
#include "command_line/refusals.hpp"
#include "command_line/unset_variables.hpp"
#include "config/resolve.hpp"
#include "config/value.hpp"
#include "launch.hpp"
#include "version.hpp"

namespace accel {
namespace {

using text::Strings;

/// Stores one use of a flag in `flags`. Throws if the value is missing or empty, or if the flag
/// contradicts an earlier flag. Config::problems() checks the value's type later.
void store_flag(config::Config& flags, const FlagUse& use) {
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
  // A shorthand such as --cpu sets its fixed value, and --cpu=false sets nothing.
  if (!flag.fixed_value.empty()) {
    if (config::parse_boolean(value) == false) return;
    if (config::parse_boolean(value) == true) value = flag.fixed_value;
  }
  if (is_torchrun_layout_flag(use.name)) flags.dialect = config::Dialect::torchrun;
  // Split torchrun's --nnodes MIN:MAX into the settings min_machines and num_machines.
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
    // DeepSpeed, FSDP and Megatron-LM imply --multi_gpu, so they win over it in either order.
    if (value == "MULTI_GPU" && flags.text(key) != "XLA") return;
    if (flags.text(key) != "MULTI_GPU" || value == "XLA") {
      throw Error(fmt::format("{} and {} cannot be used together; remove one of them",
                              flags.cite(key), origin.where));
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

/// Stores the command line's flags in `flags`, and throws the first error among them. Later flags
/// are still stored, because refuse_job() needs them to reach the job's launchers on other machines
/// and tell them of the error.
void store_flags(const Subcommand& command, const Arguments& line, config::Config& flags) {
  std::optional<Error> first_error;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const Error& error) {
      if (!first_error) first_error = error;
    }
  };
  const auto refuse_wrong_values = [&] {
    if (const Strings problems = flags.problems(); !problems.empty()) throw Error(problems.front());
  };
  if (command.name == "launch") attempt([&] { check_program(line); });
  for (const FlagUse& use : line.uses) {
    // In `--master_port train.py --lr 3`, --lr is unknown only because --master_port took the
    // program as its value. So a wrong value is reported before a later unknown flag.
    if (!use.flag) attempt(refuse_wrong_values);
    attempt([&] { use.flag ? store_flag(flags, use) : refuse_flag(command, use); });
  }
  if (command.name == "launch" && line.operands.empty()) attempt(refuse_wrong_values);
  attempt([&] { check_operands(command, line.operands); });
  if (first_error) throw Error(*first_error);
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
  // After a subcommand that takes no operands, a word is a mistyped subcommand: `config shwo`.
  if (command.operands.empty() && !words.empty() && !words[0].starts_with('-') &&
      !text::contains(command.name, " ")) {
    refuse_command(fmt::format("{} {}", command.name, words[0]), named);
  }

  const std::vector<Flag> flags = flags_of(command);
  const Arguments line = parse_arguments(command, flags, words);
  // The help flags are not settings, so the parser returns them as unknown flags.
  const auto unknown = std::ranges::find(line.uses, nullptr, &FlagUse::flag);
  if (unknown != line.uses.end() &&
      (unknown->name == "help_all" || unknown->name == "help" || unknown->name == "h")) {
    fmt::print("{}", help_for(command, unknown->name == "help_all"));
    return 0;
  }
  Invocation invocation{.operands = line.operands};
  for (const FlagUse& use : line.uses)
    invocation.flag_words.push_back(dashed(use.name) + (use.value ? "=" + *use.value : ""));
  try {
    store_flags(command, line, invocation.flags);
  } catch (const Error& error) {
    if (command.name != "launch" && command.name != "test") throw;
    return refuse_job(invocation, error);
  }
  log::set_level(config::log_level(invocation.flags));
  return command.run(invocation);
}

}  // namespace accel
