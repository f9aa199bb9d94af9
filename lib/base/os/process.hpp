// Starts processes, describes how they ended, and looks up variables and programs.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace accel {

using Environment = std::map<std::string, std::string, std::less<>>;

/// Returns the value of the variable `name`, or nullopt if it is unset or empty.
std::optional<std::string> lookup(const Environment& environment, std::string_view name);

/// How to start a process.
struct Command {
  std::vector<std::string> argv;  ///< The first word is the program's path; PATH is not searched.
  Environment environment;        ///< The child's complete environment.
  /// The descriptors of this process that become the child's 0, 1, 2 and so on. -1 stands for
  /// /dev/null.
  std::vector<int> descriptors{-1, 1, 2};
  std::vector<int> cpus;  ///< The logical CPUs to pin the child to; empty for no pinning.
  bool own_group = true;  ///< True if the child leads a new process group.
  /// The signal that the child gets when the thread that started it ends.
  int death_signal = SIGKILL;
};

/// How a process ended.
struct ExitStatus {
  int code = 0;
  int signal = 0;

  static ExitStatus from_wait(int status);
  bool ok() const { return code == 0 && signal == 0; }
  /// Returns the status as a shell reports it: the exit code, or 128 plus the signal's number.
  int shell_code() const;
  /// Returns a phrase such as "exited with code 7" or "was killed by SIGSEGV".
  std::string describe() const;
  bool operator==(const ExitStatus&) const = default;
};

/// Returns a signal's name, such as "SIGSEGV".
std::string signal_name(int signal);

/// Starts `command`, with the signal dispositions and the descriptor limit that this process itself
/// started with. If the program cannot be executed, throws an Error with a shell's exit code, 126
/// or 127.
pid_t spawn(const Command& command);

/// Raises this process's soft limit on open descriptors to the hard limit.
void raise_descriptor_limit();

/// True if accel was started with `signal` ignored, as nohup does with SIGHUP.
bool ignored_from_start(int signal);

bool is_executable(const std::string& path);

/// Returns the path of `name` in each folder of the environment's PATH, whether or not the file
/// exists.
std::vector<std::string> path_candidates(std::string_view name, const Environment& environment);
/// Returns the first executable file called `name` on the environment's PATH.
std::optional<std::string> find_on_path(std::string_view name, const Environment& environment);

}  // namespace accel
