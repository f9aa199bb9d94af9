#include "render/env_report.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace accel::render {
namespace {

using Facts = nlohmann::ordered_json;
using text::Strings;

/// On one line, and safe for a terminal.
std::string words(const Facts& fact, std::string_view if_null = "unknown") {
  if (fact.is_null()) return std::string(if_null);
  if (fact.is_string()) {
    return text::replace_all(text::printable(fact.get<std::string>()), "\n", "\\n");
  }
  if (!fact.is_array()) return fact.dump();
  Strings items;
  for (const Facts& item : fact) items.push_back(words(item));
  return text::join(items, ",");
}

std::string size(const Facts& fact) {
  return fact.is_number() ? text::bytes(fact.get<std::uint64_t>()) : words(fact);
}

/// A fence that nothing in `lines` can close.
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
      {fmt::format("Version: {} ({})", words(build["version"]), words(build["build"])),
       fmt::format("Path: `{}`", words(build["path"])),
       fmt::format("C++ runtime: {}", build["runtime"] == true ? "installed" : "not installed"),
       fmt::format("Built with LibTorch: {}; NCCL: {}", words(build["libtorch"], "none"),
                   words(build["nccl"], "none"))});
}

std::string system_part(const Facts& system) {
  const Facts& limits = system["limits"];
  const Facts& cap = system["memory_limit"];
  return bullets(
      {fmt::format("OS: {}; {}; {}", words(system["os"]), words(system["kernel"]),
                   words(system["libc"], "unknown libc")),
       fmt::format("CPU: {}; {} of {} cores usable", words(system["cpu"]),
                   words(system["usable_cores"]), words(system["cores"])),
       "Memory: " + size(system["memory"]) + (cap.is_null() ? "" : ", limited to " + size(cap)),
       fmt::format("`/dev/shm`: {}, {} free", size(system["shm_size"]), size(system["shm_free"])),
       fmt::format(
           "Limits: open files {}, processes {}, locked memory {}, stack {}, address space {}",
           words(limits["open_files"]), words(limits["processes"]), size(limits["locked_memory"]),
           size(limits["stack"]), size(limits["address_space"]))});
}

std::string gpu_part(const Facts& gpus) {
  Strings lines;
  if (!gpus["driver"].is_null()) {
    lines.push_back(
        fmt::format("Driver: {}, for CUDA up to {}", words(gpus["driver"]), words(gpus["cuda"])));
  }
  for (const Facts& gpu : gpus["devices"]) {
    std::string line = fmt::format("GPU {}: {}", words(gpu["index"]), words(gpu["name"]));
    if (gpu["memory"] != 0) line += ", " + size(gpu["memory"]);
    if (!gpu["compute_capability"].is_null())
      line += ", compute capability " + words(gpu["compute_capability"]);
    lines.push_back(line);
  }
  for (const Facts& device : gpus["passed_over"]) lines.push_back("Passed over: " + words(device));
  if (!gpus["devices"].empty()) return bullets(lines);
  lines.push_back(gpus["devices"].is_array()
                      ? (gpus["driver"].is_null() ? "torch sees no device" : "NVML shows no GPU")
                      : "NVML: " + words(gpus["nvml_fault"], "not installed"));
  if (!gpus["kind"].is_null()) lines.push_back("A driver is loaded for " + words(gpus["kind"]));
  return bullets(lines);
}

std::string python_part(const Facts& python) {
  Strings lines{fmt::format("Python: {} (`{}`)", words(python["version"]), words(python["path"]))};
  for (const auto& [name, version] : python["packages"].items()) {
    lines.push_back(fmt::format("{}: {}", name, words(version, "not installed")));
    if (name == "torch" && !python["torch_toolkit"].is_null()) {
      lines.back() += ", built for " + words(python["torch_toolkit"]);
    }
  }
  return bullets(lines);
}

std::string scheduler_part(const Facts& scheduler) {
  if (scheduler.is_null()) return bullets({"None"});
  Strings lines{words(scheduler["name"])};
  for (const auto& [key, value] : scheduler["layout"].items()) {
    lines.push_back(fmt::format("{}: {}", key, words(value)));
  }
  return bullets(lines);
}

std::string variables_part(const Facts& variables) {
  std::string lines;
  for (const auto& [name, value] : variables.items()) {
    lines += fmt::format("{}={}\n", words(name), words(value));
  }
  return lines.empty() ? bullets({"None that matter"}) : code_block(lines);
}

/// Aligned columns of the settings that were given, and of the common ones.
std::string settings_table(const Facts& config) {
  constexpr std::size_t kWidestValue = 24;
  std::vector<std::array<std::string, 3>> rows;
  std::size_t key_width = 0;
  std::size_t value_width = 0;
  for (const auto& [key, entry] : config["settings"].items()) {
    if (entry["origin"] == "default" && !config::find_setting(key)->common) continue;
    const auto& row =
        rows.emplace_back(std::array{key, words(entry["value"]), words(entry["origin"])});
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
  Strings lines{config["file"].is_null() ? "File: none" : "File: `" + words(config["file"]) + "`"};
  for (const Facts& error : config["errors"]) lines.push_back("**Error:** " + words(error));
  for (const Facts& warning : config["warnings"]) lines.push_back("Warning: " + words(warning));
  return bullets(lines) + "\n" + code_block(settings_table(config));
}

std::string failed_part(const Facts& failure) {
  const Facts path = failure.value("path", Facts());
  const std::string where = path.is_null() ? "" : "`" + words(path) + "`: ";
  return bullets({"**Error:** " + where + words(failure["error"])});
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
