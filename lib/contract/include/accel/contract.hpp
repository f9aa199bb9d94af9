// The environment variables that a launcher gives a worker, and the error file that a failing
// worker leaves behind.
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
/// "True" if the launcher runs the workers' TCPStore, as torchrun does. Otherwise rank 0 runs it.
inline constexpr const char* kUseAgentStore = "TORCHELASTIC_USE_AGENT_STORE";
/// The path of the shared memory in which workers post their progress (Board, in board.hpp).
inline constexpr const char* kBoard = "ACCEL_BOARD";
/// The path of the launcher that started this worker.
inline constexpr const char* kLauncher = "ACCEL_LAUNCHER";
/// The worker's index among the processes that its launcher started. It is set even if LOCAL_RANK
/// is absent, or is 0 for every rank (see kLocalRank).
inline constexpr const char* kSlot = "ACCEL_SLOT";
/// The name of the supervisor's abstract Unix socket. The observer, accel's code inside each worker
/// that reports progress, stacks and errors, connects to it.
inline constexpr const char* kObserver = "ACCEL_OBSERVER";
/// Users set this variable to 0 to keep accel's monitoring code (the observer) out of the workers.
inline constexpr const char* kObserve = "ACCEL_OBSERVE";
/// A copy of MASTER_PORT as the launcher set it. When a Python rank 0 creates its TCPStore on this
/// port, accel may run the server in a separate process (see _accel_observer/store.py).
inline constexpr const char* kStorePort = "ACCEL_STORE_PORT";
/// The true local rank, set when LOCAL_RANK is 0 because the rank sees only its own device.
inline constexpr const char* kLocalRank = "ACCEL_LOCAL_RANK";

/// A line on stderr that starts with this marker begins a crash dump, which runs to the end of the
/// stream. The launcher shows only one dump of each kind, so that the dumps of many ranks do not
/// interleave.
inline constexpr std::string_view kCrashMarker = "Fatal signal: ";

/// One worker's place in the job.
struct Identity {
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  int local_world_size = 1;
  int machine_rank = 0;
  int machines = 1;
  std::string master_addr;  ///< The address of rank 0's TCPStore. Empty if the launcher named none.
  int master_port = 0;      ///< 0 if the launcher named none.
  std::string role = "default";
  std::string run_id = "none";
  /// TORCHELASTIC_RESTART_COUNT: how many of `max_restarts` the job has used. Starting the ranks
  /// again because a machine has joined uses none, so two attempts can have the same number.
  int attempt = 0;
  int max_restarts = 0;

  bool operator==(const Identity&) const = default;
};

/// Returns the environment variables that torchrun would set for this worker.
Variables to_variables(const Identity& identity);

/// Returns the identity that accel, torchrun, mpirun or srun gave a worker, or nullopt if no
/// launcher started it. Throws std::invalid_argument, naming the variable, if a value is invalid.
std::optional<Identity> read_identity(const Variables& variables);

/// Returns the names of the variables that `to_variables` sets.
std::span<const std::string_view> identity_variables();

/// Returns this process's environment.
Variables current_variables();

/// The content of the file that kErrorFile names, in the format of torch.distributed.elastic's
/// `record`.
struct ErrorRecord {
  std::string message;
  std::string stack;
  /// A worker that runs several ranks as its own children sets the fields below, to say which child
  /// failed and how.
  std::optional<int> rank;
  std::optional<int> pid;
  std::optional<int> signal;
  std::optional<int> exit_code;
};

std::string to_json(const ErrorRecord& record);
std::optional<ErrorRecord> parse_error_record(std::string_view json);

}  // namespace accel::contract
