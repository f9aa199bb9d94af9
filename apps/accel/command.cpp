#include "command.hpp"

#include <algorithm>

#include "config/scheduler.hpp"

namespace accel {

std::vector<Flag> flags_of(const Subcommand& command) {
  std::vector<Flag> flags;
  const auto takes = [&](const config::Setting& setting) {
    return std::ranges::count(command.flags, config::Key(setting)) > 0 ||
           (command.takes_settings && setting.in_file());
  };
  for (const config::Shorthand& shorthand : config::shorthands()) {
    const config::Setting& setting = *shorthand.key;
    if (!takes(setting)) continue;
    flags.push_back({.names = {std::string(shorthand.flag)},
                     .setting = setting,
                     .fixed_value = shorthand.value,
                     .help = shorthand.help,
                     .common = shorthand.common});
  }
  for (const config::Setting& setting : config::settings()) {
    if (!setting.has_flag || !takes(setting)) continue;
    Flag& flag = flags.emplace_back(Flag{.names = text::split(setting.aliases, "|"),
                                         .setting = setting,
                                         .help = setting.help,
                                         .common = setting.common || !setting.in_file()});
    flag.names.emplace(flag.names.begin(), setting.key);
    if (!setting.ignored.empty()) flag.common = false;
  }
  std::ranges::stable_sort(flags, {}, [](const Flag& flag) { return flag.setting->section; });
  return flags;
}

std::string dashed(const std::string& name) { return (name.size() == 1 ? "-" : "--") + name; }

const std::vector<Subcommand>& subcommands() {
  static const std::vector<Subcommand> all = [] {
    std::vector<Subcommand> commands{launch_command(), resume_command()};
    std::ranges::move(watch_commands(), std::back_inserter(commands));
    commands.insert(commands.end(),
                    {profile_command(), debug_command(), test_command(), env_command()});
    std::ranges::move(config_commands(), std::back_inserter(commands));
    std::ranges::move(accelerates_commands(), std::back_inserter(commands));
    commands.insert(commands.end(), {completion_command(), manual_command()});
    return commands;
  }();
  return all;
}

config::Loaded load_settings(const Invocation& invocation, const host::Host& host) {
  config::Config given =
      config::find_scheduler(host.environment).value_or(config::Scheduler{}).layout;
  given.merge(invocation.flags);
  return config::load(given, host.environment);
}

}  // namespace accel
