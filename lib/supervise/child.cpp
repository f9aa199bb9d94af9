#include "supervise/child.hpp"

#include <csignal>

namespace accel::supervise {

Child::Child(const Context& context, Relay::Options out_options, Relay::Options err_options)
    : out(context.io, std::move(out_options)),
      err(context.io, std::move(err_options)),
      children_(context.children) {}

void Child::start(Command command, int input, std::function<void(ExitStatus)> on_exit,
                  const Spawner& spawner) {
  const Fd out_end = out.open();
  const Fd err_end = err.open();
  command.descriptors = {input, out_end.get(), err_end.get()};
  auto exited = [this, on_exit = std::move(on_exit)](ExitStatus status) {
    running_ = false;
    out.drain();
    err.drain();
    on_exit(status);
  };
  pid_ = children_.start(command, std::move(exited), spawner);
  running_ = true;
}

void Child::signal(int signal, bool group) const {
  if (!running_) return;
  // The program may have left its original process group, so fall back to signalling only its pid.
  if (!group || kill(-pid_, signal) != 0) kill(pid_, signal);
}

}  // namespace accel::supervise
