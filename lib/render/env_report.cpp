#include "render/env_report.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace accel::render {
namespace {

using Facts = nlohmann::ordered_json;
using text::Strings;

/// Returns a value on one line, safe for a terminal.
std::string value_text(const Facts& fact, std::string_view if_null = "unknown") {
  if (fact.is_null()) return std::string(if_null);
  if (fact.is_string()) {
    return text::replace_all(text::printable(fact.get<std::string>()), "\n", "\\n");
  }
  if (!fact.is_array()) return fact.dump();
  Strings items;
  for (const Facts& item : fact) items.push_back(value_text(item));
  return text::join(items, ",");
}

std::string size(const Facts& fact) {
  return fact.is_number() ? text::bytes(fact.get<std::uint64_t>()) : value_text(fact);
}

/// Wraps `lines` in a Markdown fence that is longer than any run of backticks in them.
std::string code_block(const std::string& lines) {
  std::string fence = "```";
  while (text::contains(lines, fence)) fence += fence;
  return fmt::format("{0}\n{1}{0}\n", fence, lines);
}

std::string bullets(const Strings& lines) {
  std::string list;
  for (const std::string& line : lines) list += "- " + line + "\n";
  return list;
}

std::string build_part(const Facts& build) {
  return bullets(
      {fmt::format("Version: {} ({})", value_text(build["version"]), value_text(build["build"])),
       fmt::format("Path: `{}`", value_text(build["path"])),
       fmt::format("C++ runtime: {}", build["runtime"] == true ? "installed" : "not installed"),
       fmt::format("Built with LibTorch: {}; NCCL: {}", value_text(build["libtorch"], "none"),
                   value_text(build["nccl"], "none"))});
}

std::string system_part(const Facts& system) {
  const Facts& limits = system["limits"];
  const Facts& cap = system["memory_limit"];
  return bullets(
      {fmt::format("OS: {}; {}; {}", value_text(system["os"]), value_text(system["kernel"]),
                   value_text(system["libc"], "unknown libc")),
       fmt::format("CPU: {}; {} of {} cores usable", value_text(system["cpu"]),
                   value_text(system["usable_cores"]), value_text(system["cores"])),
       "Memory: " + size(system["memory"]) + (cap.is_null() ? "" : ", limited to " + size(cap)),
       fmt::format("`/dev/shm`: {}, {} free", size(system["shm_size"]), size(system["shm_free"])),
       fmt::format(
           "Limits: open files {}, processes {}, locked memory {}, stack {}, address space {}",
           value_text(limits["open_files"]), value_text(limits["processes"]),
           size(limits["locked_memory"]), size(limits["stack"]), size(limits["address_space"]))});
}

std::string gpu_part(const Facts& gpus) {
  Strings lines;
  if (!gpus["driver"].is_null()) {
    lines.push_back(fmt::format("Driver: {}, for CUDA up to {}", value_text(gpus["driver"]),
                                value_text(gpus["cuda"])));
  }
  for (const Facts& gpu : gpus["devices"]) {
    std::string line = fmt::format("GPU {}: {}", value_text(gpu["index"]), value_text(gpu["name"]));
    if (gpu["memory"] != 0) line += ", " + size(gpu["memory"]);
    if (!gpu["compute_capability"].is_null())
      line += ", compute capability " + value_text(gpu["compute_capability"]);
    lines.push_back(line);
  }
  for (const Facts& device : gpus["passed_over"])
    lines.push_back("Not used: " + value_text(device));
  if (!gpus["devices"].empty()) return bullets(lines);
  lines.push_back(gpus["devices"].is_array()
                      ? (gpus["driver"].is_null() ? "torch sees no device" : "NVML shows no GPU")
                      : "NVML: " + value_text(gpus["nvml_fault"], "not installed"));
  if (!gpus["kind"].is_null())
    lines.push_back("A driver is loaded for " + value_text(gpus["kind"]));
  return bullets(lines);
}

std::string python_part(const Facts& python) {
  Strings lines{
      fmt::format("Python: {} (`{}`)", value_text(python["version"]), value_text(python["path"]))};
  for (const auto& [name, version] : python["packages"].items()) {
    lines.push_back(fmt::format("{}: {}", name, value_text(version, "not installed")));
    if (name == "torch" && !python["torch_toolkit"].is_null()) {
      lines.back() += ", built for " + value_text(python["torch_toolkit"]);
    }
  }
  return bullets(lines);
}

std::string scheduler_part(const Facts& scheduler) {
  if (scheduler.is_null()) return bullets({"None"});
  Strings lines{value_text(scheduler["name"])};
  for (const auto& [key, value] : scheduler["layout"].items()) {
    lines.push_back(fmt::format("{}: {}", key, value_text(value)));
  }
  return bullets(lines);
}

std::string variables_part(const Facts& variables) {
  std::string lines;
  for (const auto& [name, value] : variables.items()) {
    lines += fmt::format("{}={}\n", value_text(name), value_text(value));
  }
  return lines.empty() ? bullets({"No relevant variables are set"}) : code_block(lines);
}

/// Returns a table of the settings that the user gave, and of the common settings.
std::string settings_table(const Facts& config) {
  constexpr std::size_t kWidestValue = 24;
  std::vector<std::array<std::string, 3>> rows;
  std::size_t key_width = 0;
  std::size_t value_width = 0;
  for (const auto& [key, entry] : config["settings"].items()) {
    if (entry["origin"] == "default" && !config::find_setting(key)->common) continue;
    const auto& row =
        rows.emplace_back(std::array{key, value_text(entry["value"]), value_text(entry["origin"])});
    key_width = std::max(key_width, key.size());
    if (row[1].size() <= kWidestValue) value_width = std::max(value_width, row[1].size());
  }
  std::string table;
  for (const auto& [key, value, origin] : rows) {
    table += fmt::format("{:{}}  {:{}}  {}\n", key, key_width, value, value_width, origin);
  }
  return table;
}

std::string config_part(const Facts& config) {
  Strings lines{config["file"].is_null() ? "File: none"
                                         : "File: `" + value_text(config["file"]) + "`"};
  for (const Facts& error : config["errors"]) lines.push_back("**Error:** " + value_text(error));
  for (const Facts& warning : config["warnings"])
    lines.push_back("Warning: " + value_text(warning));
  return bullets(lines) + "\n" + code_block(settings_table(config));
}

std::string failed_part(const Facts& failure) {
  const Facts path = failure.value("path", Facts());
  const std::string where = path.is_null() ? "" : "`" + value_text(path) + "`: ";
  return bullets({"**Error:** " + where + value_text(failure["error"])});
}

}  // namespace

std::string env_report(const EnvFacts& facts, bool json) {
  Facts whole;
  Strings sections;
  const auto add = [&](const char* title, const std::string& source, auto write) {
    const Facts& part = whole[text::lower(title)] = Facts::parse(source);
    sections.push_back(fmt::format("### {}\n\n{}", title,
                                   part.contains("error") ? failed_part(part) : write(part)));
  };
  add("accel", facts.accel, build_part);
  add("System", facts.system, system_part);
  add("GPUs", facts.gpus, gpu_part);
  add("Python", facts.python, python_part);
  add("Scheduler", facts.scheduler, scheduler_part);
  add("Variables", facts.variables, variables_part);
  add("Config", facts.config, config_part);
  return json ? whole.dump(2) + "\n" : text::join(sections, "\n");
}

std::string settings_report(const config::Loaded& loaded, bool json) {
  const std::string facts = config_facts(loaded);
  return json ? facts + "\n" : settings_table(Facts::parse(facts));
}

}  // namespace accel::render
