#include "placement/preview.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace accel::placement {
namespace {

Environment layout_settings(const Request& request) {
  Environment shown;
  for (const char* key : {"num_machines", "machine_rank", "num_processes", "nproc_per_node",
                          "gpu_ids", "main_process_ip", "main_process_port", "rdzv_endpoint"}) {
    if (request.settings.given(*config::find_setting(key)))
      shown[key] = request.settings.text(*config::find_setting(key));
  }
  return shown;
}

text::Strings variable_names(const Request& request) {
  text::Strings names;
  for (const auto& variable : request.variables) names.push_back(variable.first);
  return names;
}

std::string quoted(text::Strings words) {
  for (std::string& word : words) word = text::shell_quote(word);
  return text::join(words, " ");
}

void print_json(const Layout& layout, const text::Strings& warnings) {
  using Json = nlohmann::ordered_json;
  Json hosts = Json::array();
  for (const Launcher& launcher : layout.launchers) {
    hosts.push_back({{"host", launcher.host},
                     {"argv", launcher.argv},
                     {"folder", launcher.request.folder},
                     {"program", launcher.request.operands},
                     {"settings", layout_settings(launcher.request)},
                     {"variables", variable_names(launcher.request)}});
  }
  const Json whole{{"ranks", Json::array()}, {"warnings", warnings}, {"hosts", hosts}};
  fmt::print("{}\n", whole.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace

void preview(const Layout& layout, const text::Strings& warnings, bool as_json) {
  if (as_json) return print_json(layout, warnings);
  const Request& first = layout.launchers.front().request;
  fmt::print("every host runs\n  accel {} {}\nin {}, with the variables\n  {}\n", first.subcommand,
             quoted(first.operands), first.folder, text::join(variable_names(first), " "));
  for (const Launcher& launcher : layout.launchers) {
    fmt::print("{}\n  {}\n", launcher.host, quoted(launcher.argv));
    for (const auto& [key, value] : layout_settings(launcher.request)) {
      fmt::print("  {}: {}\n", key, value);
    }
  }
}

}  // namespace accel::placement
