// Writes and reads the variables that give a worker its place in the job, such as RANK and
// WORLD_SIZE, and the JSON file in which a failing worker leaves its error.
#include <unistd.h>

#include <array>
#include <charconv>
#include <ctime>
#include <stdexcept>

#include <nlohmann/json.hpp>

#include <accel/contract.hpp>

#include "base/os/process.hpp"
#include "contract/json.hpp"
#include "contract/schedulers.hpp"

namespace accel::contract {
namespace {

std::optional<int> number(const Variables& variables, const std::string& name, int least,
                          int most) {
  const auto raw = lookup(variables, name);
  if (!raw) return std::nullopt;
  int value = 0;
  const auto [end, error] = std::from_chars(raw->data(), raw->data() + raw->size(), value);
  if (error != std::errc{} || *end != '\0' || value < least || value > most) {
    throw std::invalid_argument(name + " is '" + *raw + "', but must be a number from " +
                                std::to_string(least) + " to " + std::to_string(most));
  }
  return value;
}

constexpr int kMostRanks = 1 << 24;

Identity identity_in(const SlurmStep& step) {
  Identity id{step.task, step.tasks, step.local_task, step.local_tasks, step.node, step.nodes};
  if (step.nodes == 1 || step.first_node.empty() || step.name.empty()) return id;
  id.master_addr = step.first_node;
  id.master_port = port_for(step.name);
  return id;
}

/// Reads a worker's rank, world size and so on from the variables `names` of one launcher, such as
/// torchrun or mpirun. If they describe the same tasks as the Slurm `step`, as PMI's or a wrapper
/// script's do, the step supplies the missing values.
std::optional<Identity> identity_in(const Variables& variables, const TaskVariables& names,
                                    const std::optional<SlurmStep>& step) {
  const auto world_size = number(variables, names.size, 1, kMostRanks);
  if (!world_size) return std::nullopt;
  const auto rank = number(variables, names.rank, 0, *world_size - 1);
  if (!rank && *world_size > 1) {
    throw std::invalid_argument(std::string(names.size) + " is " + std::to_string(*world_size) +
                                ", but " + names.rank +
                                " is not set; start the program with 'accel launch'");
  }
  Identity id{.rank = rank.value_or(0), .world_size = *world_size};
  auto machines = number(variables, kTorchrun.machines, 1, kMostRanks);
  if (!machines) machines = number(variables, names.machines, 1, kMostRanks);
  const auto local_size = number(variables, names.local_size, 1, id.world_size);
  if (step && !machines && step->task == id.rank && step->tasks == id.world_size) {
    id = identity_in(*step);
  } else {
    const auto ceil_div = [&](int parts) { return (id.world_size + parts - 1) / parts; };
    id.local_world_size = local_size.value_or(ceil_div(machines.value_or(1)));
    id.local_rank = id.rank % id.local_world_size;
    id.machines = machines.value_or(ceil_div(id.local_world_size));
    id.machine_rank = id.rank / id.local_world_size;
  }
  id.local_rank = number(variables, names.local_rank, 0, id.world_size - 1).value_or(id.local_rank);
  return id;
}

std::optional<Identity> find_place(const Variables& variables) {
  // Ignore Slurm's variables if accel started this process, which kSlot shows. accel sets all of a
  // rank's variables itself, and a surrounding Slurm step describes accel, not this process.
  const auto step = variables.contains(kSlot) ? std::nullopt : read_slurm_step(variables);
  for (const TaskVariables& names : kLaunchers) {
    // Slurm's own PMI sets PMI_RANK and PMI_SIZE, even for an interactive shell, but not Hydra's
    // other variables. Do not mistake that for an mpirun job.
    const bool slurms_pmi =
        std::string_view(names.size) == kHydra.size && !variables.contains(kHydra.local_size) &&
        lookup(variables, names.size) == lookup(variables, "SLURM_STEP_NUM_TASKS");
    if (slurms_pmi) continue;
    if (auto id = identity_in(variables, names, step)) return id;
  }
  if (!step) return std::nullopt;
  if (step->tasks > 1 && !number(variables, "SLURM_PROCID", 0, step->tasks - 1))
    throw std::invalid_argument("SLURM_STEP_NUM_TASKS is set, but SLURM_PROCID is not");
  return identity_in(*step);
}

}  // namespace

Variables to_variables(const Identity& identity) {
  using std::to_string;
  return {
      {"RANK", to_string(identity.rank)},
      {"WORLD_SIZE", to_string(identity.world_size)},
      {"LOCAL_RANK", to_string(identity.local_rank)},
      {"LOCAL_WORLD_SIZE", to_string(identity.local_world_size)},
      {"GROUP_RANK", to_string(identity.machine_rank)},
      {"GROUP_WORLD_SIZE", to_string(identity.machines)},
      {"ROLE_RANK", to_string(identity.rank)},
      {"ROLE_WORLD_SIZE", to_string(identity.world_size)},
      {"ROLE_NAME", identity.role},
      {"MASTER_ADDR", identity.master_addr},
      {"MASTER_PORT", to_string(identity.master_port)},
      {"TORCHELASTIC_RUN_ID", identity.run_id},
      {"TORCHELASTIC_RESTART_COUNT", to_string(identity.attempt)},
      {"TORCHELASTIC_MAX_RESTARTS", to_string(identity.max_restarts)},
  };
}

std::optional<Identity> read_identity(const Variables& variables) {
  auto id = find_place(variables);
  if (!id) return id;
  id->machine_rank = number(variables, "GROUP_RANK", 0, kMostRanks).value_or(id->machine_rank);
  id->master_addr = lookup(variables, "MASTER_ADDR").value_or(id->master_addr);
  id->master_port = number(variables, "MASTER_PORT", 0, 65535).value_or(id->master_port);
  id->role = lookup(variables, "ROLE_NAME").value_or(id->role);
  id->run_id = lookup(variables, "TORCHELASTIC_RUN_ID").value_or(id->run_id);
  id->attempt = number(variables, "TORCHELASTIC_RESTART_COUNT", 0, kMostRanks).value_or(0);
  id->max_restarts = number(variables, "TORCHELASTIC_MAX_RESTARTS", 0, INT32_MAX).value_or(0);
  return id;
}

std::span<const std::string_view> identity_variables() {
  static const Variables all = to_variables({});
  static const auto names = [] {
    std::vector<std::string_view> keys;
    for (const auto& entry : all) keys.emplace_back(entry.first);
    return keys;
  }();
  return names;
}

Variables current_variables() {
  Variables variables;
  for (char** entry = environ; entry && *entry; ++entry) {
    const std::string_view line = *entry;
    const auto equals = line.find('=');
    if (equals != line.npos) variables.emplace(line.substr(0, equals), line.substr(equals + 1));
  }
  return variables;
}

std::string to_json(const ErrorRecord& record) {
  nlohmann::json json;
  json["message"]["message"] = record.message;
  json["message"]["extraInfo"] = {{"py_callstack", record.stack},
                                  {"timestamp", std::to_string(std::time(nullptr))}};
  if (record.rank) json["child"]["rank"] = *record.rank;
  if (record.pid) json["child"]["pid"] = *record.pid;
  if (record.signal) json["child"]["signal"] = *record.signal;
  if (record.exit_code) json["child"]["exit_code"] = *record.exit_code;
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::optional<ErrorRecord> parse_error_record(std::string_view json) {
  try {
    const auto parsed = parse_json(json);
    const auto& message = parsed.at("message");
    if (message.is_string()) return ErrorRecord{.message = message};
    const auto child = [&](const char* key) -> std::optional<int> {
      if (!parsed.contains("child") || !parsed["child"].contains(key)) return std::nullopt;
      return parsed["child"][key].get<int>();
    };
    return ErrorRecord{
        .message = message.at("message"),
        .stack = message.value("extraInfo", nlohmann::json::object()).value("py_callstack", ""),
        .rank = child("rank"),
        .pid = child("pid"),
        .signal = child("signal"),
        .exit_code = child("exit_code"),
    };
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

}  // namespace accel::contract
