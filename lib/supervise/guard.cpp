#include "supervise/guard.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "base/os/process.hpp"
#include "base/process_tree.hpp"

namespace accel::supervise {
namespace {

constexpr std::array kForwardedSignals{SIGINT,  SIGTERM, SIGHUP,  SIGQUIT, SIGUSR1,
                                       SIGUSR2, SIGTSTP, SIGCONT, SIGWINCH};

void set_blocked(int signal, bool blocked) {
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, signal);
  sigprocmask(blocked ? SIG_BLOCK : SIG_UNBLOCK, &one, nullptr);
}

[[noreturn]] void supervise(const std::function<int(Fd)>& body, Fd signals) {
  // Signals stay blocked in the supervisor. A terminal, a scheduler or pkill also signals the
  // parent process, and taking only the copy that the parent forwards delivers each signal exactly
  // once.
  setsid();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  // A supervisor that is suspended must wake up to notice that the parent process has died.
  prctl(PR_SET_PDEATHSIG, SIGCONT);
  int code = kExitFailure;
  try {
    code = body(std::move(signals));
  } catch (const std::exception& error) {
    log::error(error.what());
    code = exit_code_of(error);
  }
  kill_descendants();
  std::exit(code);
}

/// Runs in the parent process until the supervisor exits, and returns the supervisor's exit status.
ExitStatus forward_signals(const sigset_t& awaited, pid_t supervisor, const Fd& pipe) {
  const auto send = [&](int signal) {
    write_all(pipe.get(), std::string(1, static_cast<char>(signal)));
    kill(supervisor, SIGCONT);  // A suspended supervisor would not read the pipe.
  };
  while (true) {
    const int signal = sigwaitinfo(&awaited, nullptr);
    if (signal == SIGCHLD) {
      // If accel is PID 1 of a container, it must also reap processes that it did not start.
      int status = 0;
      for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == supervisor) return ExitStatus::from_wait(status);
      }
    } else if (signal == SIGTSTP) {
      send(SIGTSTP);
      raise(SIGTSTP);
      // Unblocking SIGTSTP suspends this process until `fg`. If no shell could resume the process,
      // the kernel discards the signal instead. In both cases the job must then continue.
      set_blocked(SIGTSTP, false);
      set_blocked(SIGTSTP, true);
      // A shell's `kill %1` sends SIGTERM and SIGCONT. With kill(), this loop takes the SIGTERM
      // first. A signal from raise() would overtake the SIGTERM.
      kill(getpid(), SIGCONT);
    } else if (signal > 0) {
      send(signal);
    }
  }
}

}  // namespace

int guarded(const std::function<int(Fd)>& body) {
  sigset_t awaited;
  sigemptyset(&awaited);
  for (const int signal : kForwardedSignals) {
    if (!ignored_from_start(signal)) sigaddset(&awaited, signal);
  }
  sigaddset(&awaited, SIGCHLD);
  std::signal(SIGCHLD, SIG_DFL);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  sigprocmask(SIG_BLOCK, &awaited, nullptr);

  // A shell that execs accel may hand down children, such as the tee in `> >(tee log)`. They are
  // not part of the job, and must not be killed with it.
  const std::vector<pid_t> inherited_children = children_of(getpid());
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  termios modes{};
  const bool has_terminal = !is_in_background(getpid()) && tcgetattr(STDIN_FILENO, &modes) == 0;
  Pipe signals = make_pipe();
  const pid_t supervisor = fork();
  if (supervisor < 0) throw_errno("cannot start the supervisor");
  if (supervisor == 0) {
    signals.write.close();
    supervise(body, std::move(signals.read));
  }
  signals.read.close();

  const ExitStatus status = forward_signals(awaited, supervisor, signals.write);
  if (status.signal != 0) {
    kill_descendants(inherited_children);
    // The supervisor may have changed the terminal's modes for a debugger's prompt.
    if (has_terminal && !is_in_background(getpid())) tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    log::error("the supervising process (pid {}) {}, so accel killed the ranks that it had started",
               supervisor, status.describe());
  }
  return status.shell_code();
}

Signals::Signals(asio::io_context& io, Fd pipe, std::function<void(int)> on_signal)
    : pipe_(io, std::move(pipe)),
      own_sigterm_(io, signal_descriptor(SIGTERM)),
      on_signal_(std::move(on_signal)) {
  await();
  own_sigterm_.when_readable([this] { on_signal_(SIGTERM); });
}

void Signals::await() {
  pipe_.when_readable([this] {
    char signal = 0;
    const ssize_t got = read(pipe_.fd(), &signal, 1);
    if (got != 0) await();
    if (got >= 0) on_signal_(got == 0 ? SIGKILL : signal);
  });
}

}  // namespace accel::supervise
