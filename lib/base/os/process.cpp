#include "base/os/process.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <bitset>
#include <sstream>

#include "base/os/error.hpp"
#include "base/os/fd.hpp"

namespace accel {
namespace {

/// The limits and ignored signals that accel started with, recorded before main() can change them.
const struct InheritedState {
  InheritedState() {
    getrlimit(RLIMIT_NOFILE, &descriptor_limit);
    for (int signal = 1; signal < NSIG; ++signal) {
      struct sigaction action{};
      ignored[signal] = sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
    }
  }
  rlimit descriptor_limit{};
  std::bitset<NSIG> ignored;
} inherited;

/// A Command converted to the form that system calls take, because the child of vfork must not
/// allocate memory.
struct Prepared {
  const Command& command;
  std::vector<char*> argv;
  std::vector<char*> envp;
  std::vector<int> descriptors;
  std::vector<unsigned long> cpu_mask;
  pid_t parent = getpid();
  volatile int error = 0;
};

std::vector<char*> pointers(const std::vector<std::string>& strings) {
  std::vector<char*> result;
  result.reserve(strings.size() + 1);
  for (const std::string& string : strings) result.push_back(const_cast<char*>(string.c_str()));
  result.push_back(nullptr);
  return result;
}

std::vector<unsigned long> cpu_mask(const std::vector<int>& cpus) {
  constexpr std::size_t kBits = 8 * sizeof(unsigned long);
  std::vector<unsigned long> mask;
  for (const int cpu : cpus) {
    mask.resize(std::max(mask.size(), cpu / kBits + 1));
    mask[cpu / kBits] |= 1UL << (cpu % kBits);
  }
  return mask;
}

/// Runs in the child of vfork: sets the process up, and executes the program.
[[noreturn]] void exec_child(Prepared& child) {
  for (int signal = 1; signal < NSIG; ++signal) {
    struct sigaction action{};
    action.sa_handler = inherited.ignored[signal] && signal != SIGCHLD ? SIG_IGN : SIG_DFL;
    sigaction(signal, &action, nullptr);
  }
  if (child.command.own_group) setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, child.command.death_signal);
  if (getppid() != child.parent) _exit(kExitFailure);

  const int count = static_cast<int>(child.descriptors.size());
  for (int target = 0; target < count; ++target) dup2(child.descriptors[target], target);
  for (int target = 0; target < count; ++target) fcntl(target, F_SETFD, 0);
  if (!child.cpu_mask.empty()) {
    sched_setaffinity(0, child.cpu_mask.size() * sizeof(unsigned long),
                      reinterpret_cast<cpu_set_t*>(child.cpu_mask.data()));
  }
  setrlimit(RLIMIT_NOFILE, &inherited.descriptor_limit);

  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  execve(child.argv[0], child.argv.data(), child.envp.data());
  child.error = errno;
  _exit(kExitNotFound);
}

/// Starts the child with vfork. Unlike posix_spawn, vfork lets the child set limits, CPU affinity
/// and a parent-death signal. Unlike fork, its cost does not grow with accel's memory.
[[gnu::noinline]] pid_t start(Prepared& child) {
  const pid_t pid = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (pid == 0) exec_child(child);
  return pid;
}

[[noreturn]] void throw_exec_error(const std::string& program, int error) {
  std::string cause = errno_text(error);
  if (error == ENOENT && access(program.c_str(), F_OK) == 0) {
    cause = "its interpreter or loader is missing; check its #! line, and for CRLF line ends";
  } else if (error == ENOEXEC) {
    cause = "it is not a program for this machine; a script needs a #! line";
  }
  throw Error("cannot run '" + program + "': " + cause,
              error == ENOENT ? kExitNotFound : kExitNotExecutable);
}

}  // namespace

std::optional<std::string> lookup(const Environment& environment, std::string_view name) {
  const auto found = environment.find(name);
  if (found == environment.end() || found->second.empty()) return std::nullopt;
  return found->second;
}

ExitStatus ExitStatus::from_wait(int status) {
  if (WIFSIGNALED(status)) return {.signal = WTERMSIG(status)};
  return {.code = WEXITSTATUS(status)};
}

int ExitStatus::shell_code() const { return signal != 0 ? kExitSignalBase + signal : code; }

std::string ExitStatus::describe() const {
  return signal != 0 ? "was killed by " + signal_name(signal)
                     : "exited with code " + std::to_string(code);
}

std::string signal_name(int signal) {
  static const std::map<int, const char*> names{
      {SIGHUP, "HUP"},   {SIGINT, "INT"},   {SIGQUIT, "QUIT"}, {SIGILL, "ILL"},
      {SIGTRAP, "TRAP"}, {SIGABRT, "ABRT"}, {SIGBUS, "BUS"},   {SIGFPE, "FPE"},
      {SIGKILL, "KILL"}, {SIGUSR1, "USR1"}, {SIGSEGV, "SEGV"}, {SIGUSR2, "USR2"},
      {SIGPIPE, "PIPE"}, {SIGALRM, "ALRM"}, {SIGTERM, "TERM"}, {SIGSTOP, "STOP"},
      {SIGTSTP, "TSTP"}, {SIGXCPU, "XCPU"}, {SIGXFSZ, "XFSZ"}, {SIGVTALRM, "VTALRM"},
      {SIGPROF, "PROF"}, {SIGIO, "IO"},     {SIGPWR, "PWR"},   {SIGSYS, "SYS"},
  };
  const auto found = names.find(signal);
  return found != names.end() ? std::string("SIG") + found->second
                              : "signal " + std::to_string(signal);
}

pid_t spawn(const Command& command) {
  std::vector<std::string> variables;
  variables.reserve(command.environment.size());
  for (const auto& [name, value] : command.environment) variables.push_back(name + "=" + value);
  Prepared child{command, pointers(command.argv), pointers(variables), command.descriptors,
                 cpu_mask(command.cpus)};

  // A source descriptor below `count` could be overwritten by an earlier dup2 in the child, so copy
  // it to a higher number first.
  std::vector<Fd> copies;
  const int count = static_cast<int>(child.descriptors.size());
  for (int target = 0; target < count; ++target) {
    int& source = child.descriptors[target];
    if (source < 0) source = copies.emplace_back(open("/dev/null", O_RDWR | O_CLOEXEC)).get();
    if (source >= 0 && source < count && source != target) {
      source = copies.emplace_back(fcntl(source, F_DUPFD_CLOEXEC, count)).get();
    }
    if (source < 0) throw_errno("cannot start " + command.argv[0]);
  }

  // Block all signals, because no handler may run in the child while it shares this process's
  // memory.
  sigset_t all, before;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &before);
  const pid_t pid = start(child);
  const int error = errno;
  sigprocmask(SIG_SETMASK, &before, nullptr);

  if (pid < 0 && error == EAGAIN) {
    throw Error("cannot start " + command.argv[0] +
                    ": there are too many processes; raise 'ulimit -u', or the cgroup's pids.max",
                kExitFailure);
  }
  if (pid < 0) throw_errno("cannot start " + command.argv[0], error);
  if (child.error != 0) {
    waitpid(pid, nullptr, 0);
    throw_exec_error(command.argv[0], child.error);
  }
  return pid;
}

void raise_descriptor_limit() {
  const rlimit most{inherited.descriptor_limit.rlim_max, inherited.descriptor_limit.rlim_max};
  setrlimit(RLIMIT_NOFILE, &most);
}

bool ignored_from_start(int signal) { return inherited.ignored[signal]; }

bool is_executable(const std::string& path) {
  struct stat file{};
  return stat(path.c_str(), &file) == 0 && S_ISREG(file.st_mode) && access(path.c_str(), X_OK) == 0;
}

std::vector<std::string> path_candidates(std::string_view name, const Environment& environment) {
  std::istringstream folders(lookup(environment, "PATH").value_or("/usr/local/bin:/usr/bin:/bin"));
  std::vector<std::string> paths;
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (!folder.empty()) paths.push_back(folder.append("/").append(name));
  }
  return paths;
}

std::optional<std::string> find_on_path(std::string_view name, const Environment& environment) {
  for (const std::string& path : path_candidates(name, environment)) {
    if (is_executable(path)) return path;
  }
  return std::nullopt;
}

}  // namespace accel
