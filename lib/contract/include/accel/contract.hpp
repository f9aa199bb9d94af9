// What a launcher tells a worker, and what a worker leaves behind when it fails.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace accel::contract {

using Variables = std::map<std::string, std::string, std::less<>>;

inline constexpr const char* kUseCpu = "ACCELERATE_USE_CPU";
inline constexpr const char* kMixedPrecision = "ACCELERATE_MIXED_PRECISION";
inline constexpr const char* kAccumulationSteps = "ACCELERATE_GRADIENT_ACCUMULATION_STEPS";
inline constexpr const char* kDebugMode = "ACCELERATE_DEBUG_MODE";
inline constexpr const char* kErrorFile = "TORCHELASTIC_ERROR_FILE";
/// "True" under torchrun, whose agent hosts the store. Otherwise rank 0 hosts it.
inline constexpr const char* kUseAgentStore = "TORCHELASTIC_USE_AGENT_STORE";
/// The path of the job's Board.
inline constexpr const char* kBoard = "ACCEL_BOARD";
/// The path of the launcher that started this worker.
inline constexpr const char* kLauncher = "ACCEL_LAUNCHER";
/// The worker's place on its machine, also where LOCAL_RANK is virtual or absent.
inline constexpr const char* kSlot = "ACCEL_SLOT";
/// The name of the abstract Unix socket to which the worker's observer connects.
inline constexpr const char* kObserver = "ACCEL_OBSERVER";
/// The user sets it to 0 to do without the observer.
inline constexpr const char* kObserve = "ACCEL_OBSERVE";
/// MASTER_PORT as the launcher set it, on which the observer may host the workers' store.
inline constexpr const char* kStorePort = "ACCEL_STORE_PORT";
/// The rank's place on its machine, where LOCAL_RANK is 0 because it sees only its own device.
inline constexpr const char* kLocalRank = "ACCEL_LOCAL_RANK";

/// A line on stderr that starts with this opens a crash dump, which runs to the end of the stream.
/// The launcher shows one dump of each kind, so that those of many ranks do not interleave.
inline constexpr std::string_view kCrashMarker = "Fatal signal: ";

/// One worker's place in the job.
struct Identity {
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  int local_world_size = 1;
  int machine_rank = 0;
  int machines = 1;
  std::string master_addr;  ///< Where rank 0 hosts the store. Empty if the launcher named none.
  int master_port = 0;      ///< 0 if the launcher named none.
  std::string role = "default";
  std::string run_id = "none";
  int attempt = 0;
  int max_restarts = 0;

  bool operator==(const Identity&) const = default;
};

/// The variables that torchrun would set for this worker.
Variables to_variables(const Identity& identity);

/// The identity that accel, torchrun, mpirun or srun gave a worker; none if there is no launcher.
/// Throws std::invalid_argument, naming the variable, if the values make no sense.
std::optional<Identity> read_identity(const Variables& variables);

/// The names that `to_variables` sets.
std::span<const std::string_view> identity_variables();

/// This process's environment.
Variables current_variables();

/// The content of kErrorFile, in the format of torch.distributed.elastic's `record`.
struct ErrorRecord {
  std::string message;
  std::string stack;
  /// Set by a worker that runs several ranks as its own children, to name the one that failed.
  std::optional<int> rank;
  std::optional<int> pid;
  std::optional<int> signal;
  std::optional<int> exit_code;
};

std::string to_json(const ErrorRecord& record);
std::optional<ErrorRecord> parse_error_record(std::string_view json);

}  // namespace accel::contract
