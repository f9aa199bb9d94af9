// Implements accel::launch, which runs the current program again under `accel launch`.
#include <dlfcn.h>
#include <sys/wait.h>

#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <stdexcept>

#include <accel/contract.hpp>
#include <accel/launch.hpp>

#include "base/os/process.hpp"
#include "process/crash.hpp"
#include "process/system.hpp"

namespace accel {
namespace {

namespace fs = std::filesystem;

/// A program may call accel::launch several times, and each rank runs the program from its start.
/// This environment variable tells a rank which of the calls, counted from 0, started it.
constexpr const char* kCall = "ACCEL_LAUNCH_CALL";
constexpr std::array kForwarded{SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2};

std::atomic<pid_t> running_launcher = 0;

fs::path this_program() { return fs::read_symlink("/proc/self/exe"); }

std::string find_launcher() {
  if (auto named = detail::variable(contract::kLauncher); !named.empty()) return named;
  Dl_info library{};
  dladdr(&running_launcher, &library);
  for (const fs::path& folder :
       {fs::path(library.dli_fname).parent_path() / "../bin", this_program().parent_path()}) {
    if (access((folder / "accel").c_str(), X_OK) == 0) return folder / "accel";
  }
  return "accel";
}

std::vector<std::string> launcher_command(int processes, const std::vector<std::string>& flags) {
  std::vector<std::string> command{find_launcher(), "launch", "--num_processes",
                                   std::to_string(processes)};
  command.insert(command.end(), flags.begin(), flags.end());
  command.push_back(this_program());
  std::ifstream arguments("/proc/self/cmdline");
  std::string argument;
  std::getline(arguments, argument, '\0');
  while (std::getline(arguments, argument, '\0')) command.push_back(argument);
  return command;
}

/// Starts `accel launch` as a child in this process group, so that the terminal's signals reach it.
/// The child gets SIGTERM, and so stops the job, if the calling thread dies.
pid_t start(std::vector<std::string> command, Environment environment) {
  if (command[0].find('/') == std::string::npos) {
    command[0] = find_on_path(command[0], environment).value_or(command[0]);
  }
  std::fflush(nullptr);
  return spawn({.argv = std::move(command),
                .environment = std::move(environment),
                .descriptors = {},
                .own_group = false,
                .death_signal = SIGTERM});
}

void forward(int signal, siginfo_t* info, void*) {
  // A signal from the terminal (SI_KERNEL) has already reached the launcher, which is in the same
  // process group.
  if (info->si_code != SI_KERNEL) kill(running_launcher, signal);
}

/// Waits for the launcher and returns its exit code. Meanwhile, signals for the job that this
/// process receives are forwarded to the launcher.
int wait_for(pid_t launcher) {
  running_launcher = launcher;
  struct sigaction forwarding{};
  forwarding.sa_sigaction = forward;
  forwarding.sa_flags = SA_SIGINFO | SA_RESTART;
  std::array<struct sigaction, kForwarded.size()> before{};
  for (std::size_t i = 0; i < before.size(); ++i) sigaction(kForwarded[i], &forwarding, &before[i]);
  int status = 0;
  pid_t ended = 0;
  while ((ended = waitpid(launcher, &status, 0)) < 0 && errno == EINTR) continue;
  for (std::size_t i = 0; i < before.size(); ++i) sigaction(kForwarded[i], &before[i], nullptr);
  if (ended < 0) throw_errno("accel::launch cannot wait for its job (is SIGCHLD ignored?)");
  return ExitStatus::from_wait(status).shell_code();
}

}  // namespace

int launch(const std::function<void()>& function, int processes,
           const std::vector<std::string>& flags) {
  detail::report_crashes();
  if (processes < 1) throw std::invalid_argument("accel::launch needs at least one process");
  static std::atomic<int> calls = 0;
  const std::string call = std::to_string(calls++);

  if (const auto wanted = detail::variable(kCall); !wanted.empty()) {
    if (wanted != call) return 0;
    unsetenv(kCall);  // Programs that this rank starts must not inherit the variable.
    function();
    std::exit(0);
  }

  auto variables = contract::current_variables();
  if (const auto identity = contract::read_identity(variables)) {
    if (identity->world_size != processes) {
      throw std::invalid_argument("accel::launch was asked for " + std::to_string(processes) +
                                  " processes, but this program is already one of " +
                                  std::to_string(identity->world_size) +
                                  "; start it without a launcher");
    }
    function();
    return 0;
  }

  variables[kCall] = call;
  try {
    return wait_for(start(launcher_command(processes, flags), std::move(variables)));
  } catch (const Error& error) {
    detail::notice(std::string("accel::launch ") + error.what() +
                   "; put accel on PATH, or name it in " + contract::kLauncher);
    return kExitNotFound;
  }
}

}  // namespace accel
