#include "supervise/observers/listener.hpp"

#include <csignal>

#include "base/log.hpp"
#include "base/process_tree.hpp"
#include "base/text.hpp"

namespace accel::supervise {

ObserverListener::ObserverListener(const Context& context, Attempt& attempt,
                                   std::function<void()> on_observer, OnDebugger on_debugger)
    : context_(context),
      attempt_(attempt),
      on_observer_(std::move(on_observer)),
      on_debugger_(std::move(on_debugger)),
      name_("accel-" + text::random_token()),
      listener_(context.io, name_, std::bind_front(&ObserverListener::accept, this)) {}

ObserverListener::~ObserverListener() {
  for (const pid_t host : store_hosts_) {
    if (is_child(host)) kill(host, SIGKILL);
    context_.children.forget(host);
  }
}

void ObserverListener::send(const Worker& worker, const protocol::Envelope& event) const {
  for (const auto& connection : connections_) {
    if (connection->pid == worker.observation.pid() && connection->hello.role != "debugger")
      connection->channel.send(event);
  }
}

void ObserverListener::accept(Fd socket, pid_t peer) {
  std::erase_if(connections_, [](const auto& connection) { return !connection->connected(); });
  const auto& connection = connections_.emplace_back(
      std::make_shared<ObserverConnection>(context_.io, std::move(socket), peer));
  connection->on_message = [this, weak = std::weak_ptr(connection)](
                               const protocol::Envelope& message, const protocol::OnReply&) {
    const auto hello = protocol::unwrap<protocol::Hello>(message);
    if (!hello) return;
    const auto self = weak.lock();
    self->hello = *hello;
    self->on_message = nullptr;
    handle_hello(self);
  };
}

void ObserverListener::handle_hello(const std::shared_ptr<ObserverConnection>& connection) {
  const protocol::Hello& hello = connection->hello;
  if (hello.role == "store") {
    log::debug("pid {} is ready to host the workers' store", connection->pid);
    store_hosts_.insert(connection->pid);
    context_.children.adopt(connection->pid, [this, pid = connection->pid](ExitStatus status) {
      store_hosts_.erase(pid);
      attempt_.machine.store_death = {pid, status};
    });
  } else if (hello.slot >= 0 && hello.slot < std::ssize(attempt_.workers)) {
    Worker& worker = attempt_.workers[hello.slot];
    if (hello.role == "debugger") return on_debugger_(connection, worker);
    worker.observation.add(connection, worker.pid());
    on_observer_();
  }
}

}  // namespace accel::supervise
