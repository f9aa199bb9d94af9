#include "placement/request.hpp"

#include <algorithm>
#include <array>

#include "base/os/error.hpp"
#include "placement/frames.hpp"

namespace accel::placement {
namespace {

constexpr auto kTravellingNames = std::to_array<std::string_view>(
    {"PATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "LANG", "LC_ALL", "CUDA_HOME",
     "CUDA_DEVICE_ORDER", "CUDA_DEVICE_MAX_CONNECTIONS", "CUDA_LAUNCH_BLOCKING",
     "CUBLAS_WORKSPACE_CONFIG", "HF_HOME", "HF_HUB_OFFLINE", "USE_TORCH_XLA", "PJRT_DEVICE",
     "TPU_SKIP_MDS_QUERY"});
constexpr auto kTravellingPrefixes =
    std::to_array<std::string_view>({"PYTHON", "TORCH_", "PYTORCH_", "NCCL_", "GLOO_", "UCX_",
                                     "FI_", "OMP_", "MKL_", "ACCEL_", "ACCELERATE_"});

[[noreturn]] void foreign() {
  throw Error("the hosts have different versions of accel; install the same on each");
}

}  // namespace

std::string encode(const Request& request) {
  text::Strings settings;
  for (const config::Entry& entry : request.settings.entries()) {
    settings.push_back(
        pack({std::string(entry.setting->key), pack(entry.items),
              std::to_string(static_cast<int>(entry.origin.source)), entry.origin.where}));
  }
  text::Strings variables;
  for (const auto& [name, value] : request.variables) variables.push_back(pack({name, value}));
  return pack({request.subcommand, pack(request.operands), pack(settings), request.folder,
               pack(variables), std::to_string(static_cast<int>(request.settings.dialect))});
}

Request decode_request(std::string_view bytes) {
  const auto fields_of = [](std::string_view packed, std::size_t count) {
    text::Strings fields = unpack(packed);
    if (fields.size() != count) foreign();
    return fields;
  };
  const text::Strings parts = fields_of(bytes, 6);
  Request request{.subcommand = parts[0], .operands = unpack(parts[1]), .folder = parts[3]};
  if (parts[5] == "1") request.settings.dialect = config::Dialect::torchrun;
  for (const std::string& packed : unpack(parts[2])) {
    const text::Strings entry = fields_of(packed, 4);
    if (!config::find_setting(entry[0])) foreign();
    const auto source = static_cast<config::Source>(text::to_integer(entry[2]).value_or(0));
    request.settings.set(*config::find_setting(entry[0]), unpack(entry[1]), {source, entry[3]});
  }
  if (!request.settings.problems().empty()) foreign();
  for (const std::string& packed : unpack(parts[4])) {
    const text::Strings variable = fields_of(packed, 2);
    request.variables[variable[0]] = variable[1];
  }
  return request;
}

Environment travelling_variables(const Environment& environment, const config::Config& config) {
  text::Strings asked;
  for (const config::Entry& entry : config.entries()) {
    if (entry.setting->key == "env") std::ranges::copy(entry.items, std::back_inserter(asked));
  }
  Environment variables = environment;
  std::erase_if(variables, [&](const auto& variable) {
    const std::string& name = variable.first;
    return std::ranges::count(asked, name) == 0 &&
           std::ranges::count(kTravellingNames, name) == 0 &&
           std::ranges::none_of(kTravellingPrefixes,
                                [&](std::string_view prefix) { return name.starts_with(prefix); });
  });
  return variables;
}

}  // namespace accel::placement
