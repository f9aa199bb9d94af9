// The supervisor's end of the connections that contract/facts.hpp describes.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/unix_socket.hpp"
#include "protocol/shared/observer.hpp"

namespace accel::supervise {

/// One process that has an observer.
class Observed {
 public:
  Observed(asio::io_context& io, Fd socket, pid_t peer);

  bool connected() const { return socket_.has_value(); }
  /// Never waits: a process that does not read misses the request.
  void ask(protocol::Request request);

  const pid_t pid;
  protocol::Hello hello;
  double closed_at = 0;
  std::function<void(const protocol::Fact&)> on_fact;

 private:
  void await();
  void take(std::string_view line);

  std::optional<Watch> socket_;
  std::string received_;
};

/// The socket to which the observers of one attempt connect. Other users' processes are turned
/// away.
class Observers {
 public:
  using OnHello = std::function<void(const std::shared_ptr<Observed>&)>;

  Observers(asio::io_context& io, OnHello on_hello);

  /// The value of kObserver.
  const std::string& name() const { return name_; }

 private:
  void welcome(Fd socket, pid_t peer);

  asio::io_context& io_;
  std::string name_;
  UnixListener listener_;
  OnHello on_hello_;
  std::vector<std::shared_ptr<Observed>> connections_;
};

}  // namespace accel::supervise
