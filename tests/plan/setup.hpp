// A fake machine with settings, on which the planner's tests run.
#pragma once

#include "base/os/error.hpp"
#include "config/resolve.hpp"
#include "config/scheduler.hpp"
#include "plan/plan.hpp"
#include "support/catch.hpp"

namespace accel {

using Settings = std::map<std::string, std::string>;

/// A fake machine with 16 cores, and the settings of a job on it. Every file exists there, except
/// the file named "absent".
struct Setup {
  explicit Setup(int gpus = 0, const char* name = "A100", const char* driver = "570.86") {
    if (gpus == 0) return;
    host.accelerators = {
        .gpus = std::vector<host::Gpu>(), .driver = driver, .vendor = &host::nvidia()};
    for (int i = 0; i < gpus; ++i) host.accelerators.gpus->push_back({.index = i, .name = name});
  }
  Setup(const Settings& flags, const Settings& in_file, const Environment& environment = {}) {
    for (const auto& [key, value] : in_file) file(key, value);
    for (const auto& [key, value] : flags) flag(key, value);
    host.environment = environment;
  }

  Setup& flag(const std::string& key, const std::string& value) {
    config.set(*config::find_setting(key), {value}, {config::Source::flag, "--" + key});
    if (key == "standalone" || key == "nproc_per_node") config.dialect = config::Dialect::torchrun;
    return *this;
  }
  Setup& file(const std::string& key, const std::string& value) {
    config.set(*config::find_setting(key), {value}, {config::Source::file, "c.yaml:1"});
    return *this;
  }
  Setup& inherit(const std::string& name, const std::string& value) {
    host.environment[name] = value;
    return *this;
  }

  std::variant<plan::JobSpec, plan::Placement> planned() const {
    warned.clear();
    config::Loaded loaded{config};
    if (const auto found = config::find_scheduler(host.environment))
      loaded.config.merge(found->layout);
    REQUIRE(loaded.config.problems().empty());
    config::Options options = config::resolve(loaded, host.environment, warned);
    options.program.command = {"t.py"};
    return plan::plan(options, host, warned);
  }
  plan::JobSpec job() const { return std::get<plan::JobSpec>(planned()); }
  plan::Placement placement() const { return std::get<plan::Placement>(planned()); }
  bool is_placed() const { return std::holds_alternative<plan::Placement>(planned()); }

  std::string refusal() const {
    return error_of([this] { planned(); });
  }
  std::string warnings() const {
    planned();
    return text::join(warned, "\n");
  }
  std::vector<plan::RankPlan> ranks() const {
    return plan::assign(job(), plan::as_configured(job()), host.environment);
  }
  /// Returns the variable's value on each rank, with "-" where accel does not set it.
  std::string each(const char* name) const {
    text::Strings values;
    for (const auto& rank : ranks()) values.push_back(lookup(rank.variables, name).value_or("-"));
    return text::join(values, " ");
  }

  mutable text::Strings warned;  ///< The warnings of the most recent plan.
  config::Config config;
  host::Host host{
      .accel = "/opt/it's/accel", .cores = 16, .file_kind = [](const std::string& path) {
        return path == "absent" ? host::FileKind::missing : host::FileKind::executable;
      }};
};

}  // namespace accel
