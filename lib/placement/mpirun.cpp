#include "placement/mpirun.hpp"

#include <csignal>

#include "base/children.hpp"
#include "base/os/error.hpp"
#include "supervise/guard.hpp"

namespace accel::placement {

int run_mpirun(const Layout& layout, const host::Host& host) {
  const Launcher& launcher = layout.launchers.front();
  Command command = command_of(launcher, host);
  // On its command line, mpirun would take some of the program's arguments for its own.
  command.environment[kRequestVariable] = encode(launcher.request);

  return supervise::guarded([&](Fd pipe) {
    asio::io_context io{1};
    Children children(io);
    int code = 0;
    int stop_signal = 0;
    const pid_t mpirun = children.start(command, [&](ExitStatus status) {
      code = stop_signal != 0 ? kExitSignalBase + stop_signal : status.shell_code();
      io.stop();
    });
    const supervise::Signals signals(io, std::move(pipe), [&](int signal) {
      if (signal == SIGTSTP || signal == SIGCONT || signal == SIGWINCH) return;
      const bool stops = signal != SIGUSR1 && signal != SIGUSR2;
      if (stops && stop_signal == 0) stop_signal = signal;
      // Only these two make mpirun end its tasks and remove its files.
      kill(mpirun, stops && signal != SIGINT ? SIGTERM : signal);
    });
    io.run();
    return code;
  });
}

}  // namespace accel::placement
