#include "base/children.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include "base/process_tree.hpp"

namespace accel {

Children::Children(asio::io_context& io) : sigchld_(io, SIGCHLD) { await_exits(); }

pid_t Children::start(const Command& command, OnExit on_exit) {
  const pid_t pid = spawn(command);
  awaited_.emplace(pid, std::move(on_exit));
  return pid;
}

void Children::forget(pid_t pid) { awaited_.erase(pid); }

std::vector<pid_t> Children::strays() const {
  std::vector<pid_t> children = children_of(getpid());
  std::erase_if(children, [this](pid_t pid) { return awaited_.contains(pid); });
  return children;
}

void Children::reap() {
  int status = 0;
  for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
    if (auto entry = awaited_.extract(pid)) entry.mapped()(ExitStatus::from_wait(status));
  }
}

void Children::await_exits() {
  sigchld_.async_wait([this](const asio::error_code& error, int) {
    if (error) return;
    await_exits();
    reap();
  });
}

}  // namespace accel
