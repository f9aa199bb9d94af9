// Accepts connections from observers, accel's reporting code inside the ranks' processes, and hands
// each connection to the Worker of the rank that it comes from.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/unix_socket.hpp"
#include "supervise/workers/attempt.hpp"

namespace accel::supervise {

/// Listens on an abstract Unix socket with a random name, and refuses other users' processes.
class ObserverListener {
 public:
  using OnDebugger = std::function<void(const std::shared_ptr<ObserverConnection>&, Worker&)>;

  /// `on_observer` is called each time that an observer in a rank has connected, and `on_debugger`
  /// with the connection of each process that pdb has stopped.
  ObserverListener(const Context& context, Attempt& attempt, std::function<void()> on_observer,
                   OnDebugger on_debugger);
  ObserverListener(const ObserverListener&) = delete;
  ObserverListener& operator=(const ObserverListener&) = delete;
  /// Kills the processes that host the ranks' c10d store. They are left running until now, because
  /// ranks on other machines may use the store after this machine's have ended.
  ~ObserverListener();

  /// Returns the socket's name, which the ranks get in ACCEL_OBSERVER.
  const std::string& name() const { return name_; }
  /// Sends an event to the observer in the rank's program, if there is one.
  void send(const Worker& worker, const protocol::Envelope& event) const;

 private:
  void accept(Fd socket, pid_t peer);
  void handle_hello(const std::shared_ptr<ObserverConnection>& connection);

  const Context& context_;
  Attempt& attempt_;
  std::function<void()> on_observer_;
  OnDebugger on_debugger_;
  std::string name_;
  UnixListener listener_;
  std::vector<std::shared_ptr<ObserverConnection>> connections_;
  std::set<pid_t> store_hosts_;
};

}  // namespace accel::supervise
