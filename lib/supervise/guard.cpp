#include "supervise/guard.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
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

constexpr std::array kPassedOn{SIGINT,  SIGTERM, SIGHUP,  SIGQUIT, SIGUSR1,
                               SIGUSR2, SIGTSTP, SIGCONT, SIGWINCH};

void set_blocked(int signal, bool blocked) {
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, signal);
  sigprocmask(blocked ? SIG_BLOCK : SIG_UNBLOCK, &one, nullptr);
}

[[noreturn]] void supervise(const std::function<int(Fd)>& body, Fd signals) {
  // Signals stay blocked here. Those from a terminal, a scheduler or pkill also reach the front,
  // and counting only that copy is what delivers each of them once.
  setsid();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prctl(PR_SET_PDEATHSIG, SIGCONT);  // If it was stopped, it must wake to see that the front died.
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

ExitStatus pass_signals_on(const sigset_t& awaited, pid_t supervisor, const Fd& pipe) {
  const auto send = [&](int signal) {
    write_all(pipe.get(), std::string(1, static_cast<char>(signal)));
    kill(supervisor, SIGCONT);  // In case it was stopped.
  };
  while (true) {
    const int signal = sigwaitinfo(&awaited, nullptr);
    if (signal == SIGCHLD) {
      // As PID 1 of a container, the front also reaps what is not its own.
      int status = 0;
      for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == supervisor) return ExitStatus::from_wait(status);
      }
    } else if (signal == SIGTSTP) {
      send(SIGTSTP);
      raise(SIGTSTP);
      set_blocked(SIGTSTP, false);  // Stops here until `fg`, unless there is no shell to return to.
      set_blocked(SIGTSTP, true);
      kill(getpid(), SIGCONT);  // Unlike raise, it comes after the SIGTERM of a shell's `kill %1`.
    } else if (signal > 0) {
      send(signal);
    }
  }
}

}  // namespace

int guarded(const std::function<int(Fd)>& body) {
  sigset_t awaited;
  sigemptyset(&awaited);
  for (const int signal : kPassedOn) {
    if (!ignored_from_start(signal)) sigaddset(&awaited, signal);
  }
  sigaddset(&awaited, SIGCHLD);
  std::signal(SIGCHLD, SIG_DFL);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  sigprocmask(SIG_BLOCK, &awaited, nullptr);

  // A shell that execs accel may leave it children, such as the tee of `> >(tee log)`.
  const std::vector<pid_t> strangers = children_of(getpid());
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  Pipe signals = make_pipe();
  const pid_t supervisor = fork();
  if (supervisor < 0) throw_errno("cannot start the supervisor");
  if (supervisor == 0) {
    signals.write.close();
    supervise(body, std::move(signals.read));
  }
  signals.read.close();

  const ExitStatus status = pass_signals_on(awaited, supervisor, signals.write);
  if (status.signal != 0) {
    kill_descendants(strangers);
    log::error("the supervising process (pid {}) {}; the job was ended", supervisor,
               status.describe());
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
