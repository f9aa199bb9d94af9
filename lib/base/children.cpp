#include "base/children.hpp"

#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/process_tree.hpp"

namespace accel {

Children::Children(asio::io_context& io) : sigchld_(io, signal_descriptor(SIGCHLD)) {
  await_exits();
}

pid_t Children::start(const Command& command, OnExit on_exit, const Spawner& spawner) {
  const pid_t pid = spawner(command);
  log::debug("started {} as pid {}", command.argv.front(), pid);
  awaited_.emplace(pid, std::move(on_exit));
  return pid;
}

void Children::forget(pid_t pid) { awaited_.erase(pid); }

std::vector<pid_t> Children::orphans() const {
  std::vector<pid_t> children = children_of(getpid());
  std::erase_if(children, [this](pid_t pid) { return awaited_.contains(pid); });
  return children;
}

void Children::await_exits() {
  sigchld_.when_readable([this] {
    signalfd_siginfo taken;
    while (read(sigchld_.fd(), &taken, sizeof taken) > 0) continue;
    await_exits();
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      log::debug("pid {} {}", pid, ExitStatus::from_wait(status).describe());
      if (auto entry = awaited_.extract(pid)) entry.mapped()(ExitStatus::from_wait(status));
    }
  });
}

}  // namespace accel
