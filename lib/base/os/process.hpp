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

/// The value of `name`; none if it is unset or empty.
std::optional<std::string> lookup(const Environment& environment, std::string_view name);

/// How to start a process.
struct Command {
  std::vector<std::string> argv;  ///< The first is the program's path; PATH is not searched.
  Environment environment;        ///< All of it.
  /// The child's descriptors 0, 1, 2 and up, where -1 is /dev/null.
  std::vector<int> descriptors{-1, 1, 2};
  std::vector<int> cpus;       ///< The logical CPUs to pin it to, if any.
  bool own_group = true;       ///< Whether it leads a new process group.
  int death_signal = SIGKILL;  ///< What it gets when the thread that started it ends.
};

/// How a process ended.
struct ExitStatus {
  int code = 0;
  int signal = 0;

  static ExitStatus from_wait(int status);
  bool ok() const { return code == 0 && signal == 0; }
  /// As a shell gives it: the code, or 128 plus the signal.
  int shell_code() const;
  /// "exited with code 7", "was killed by SIGSEGV"
  std::string describe() const;
  bool operator==(const ExitStatus&) const = default;
};

/// "SIGSEGV"
std::string signal_name(int signal);

/// Starts `command` with the signal dispositions and the descriptor limit that this process was
/// given.
/// Throws an Error with a shell's exit code, 126 or 127, if the program cannot be executed.
pid_t spawn(const Command& command);

/// Lifts this process's soft limit on open descriptors to the hard one.
void raise_descriptor_limit();

/// Whether accel was started with `signal` ignored, as nohup does with SIGHUP.
bool ignored_from_start(int signal);

bool is_executable(const std::string& path);

/// `name` in each folder of the environment's PATH.
std::vector<std::string> path_candidates(std::string_view name, const Environment& environment);
/// The first of those that is executable.
std::optional<std::string> find_on_path(std::string_view name, const Environment& environment);

}  // namespace accel
