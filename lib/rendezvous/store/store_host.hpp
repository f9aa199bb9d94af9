#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "base/children.hpp"
#include "base/network.hpp"
#include "base/os/error.hpp"
#include "host/host.hpp"
#include "rendezvous/coordinator/coordinator.hpp"
#include "rendezvous/store/store_client.hpp"

namespace accel::rendezvous {

struct StoreCommand : Command {
  bool is_python = false;
};

/// How to run PyTorch's store: accel-store, or else the job's own Python, which `python` may name.
/// Throws if there is neither.
StoreCommand store_command(const host::Host& host, const std::string& python);

/// What one launcher runs for all: the store's process, and a Coordinator that is fed from its
/// inbox.
class StoreHost {
 public:
  struct Socket {
    Fd listener;
    std::string address;  ///< At which this machine reaches it.
    int port = 0;
  };

  /// `on_death` is called if the process ends before it is closed. Clients wait until `start`.
  StoreHost(asio::io_context& io, Children& children, Command command, Socket socket,
            const Hello& own, const std::string& token, double heartbeat_timeout,
            std::optional<AttemptFile> attempt_file, std::function<void(const Error&)> on_death);
  StoreHost(const StoreHost&) = delete;
  StoreHost& operator=(const StoreHost&) = delete;
  ~StoreHost();

  /// What starts the process, and does nothing once this host is closed or destroyed.
  std::function<void(const Spawner&)> starter();

  const std::string& address() const { return address_; }
  bool misses_machines() const { return coordinator_.misses_machines(); }

  /// Ends the store once no launcher needs it, or after `timeout` seconds, then calls `done`.
  void close(double timeout, std::function<void()> done);

 private:
  struct Watched {
    Connection connection;
    std::string local_process;  ///< Its Heartbeat's `process`, if the launcher is on this machine.
  };

  void start(const Spawner& spawner);
  Error death(const std::string& program, const ExitStatus& status) const;
  void put(const std::string& key, const Body& body);
  void read_inbox();
  void tick();
  void watch(const std::string& token, const Heartbeat& beat);
  bool has_closed(const std::string& token) const;
  void report_closed_connections();
  void report_vanished(const std::string& token, bool ranks_ended);
  void skip_unused_tickets();
  void close_if_deserted();
  void shut();

  Children& children_;
  Command command_;
  std::shared_ptr<Fd> listener_;  ///< Until the process has it.
  std::function<void(const Error&)> on_death_;
  std::string address_;
  int port_;
  double tick_;
  Fd complaints_;  ///< The store warns of every stray connection, which matters only if it dies.
  pid_t pid_ = 0;
  std::optional<StoreClient> reader_;
  std::optional<StoreClient> writer_;
  std::optional<AttemptFile> attempt_file_;
  Coordinator coordinator_;
  Timer ticker_;
  Timer closing_;
  std::function<void()> on_closed_;

  std::int64_t next_ticket_ = 1;
  std::int64_t tickets_ = 0;  ///< How many had been taken at the last tick.
  double stalled_ = 0;
  std::map<std::string, Watched> watched_;  ///< By token.
  std::set<std::string> closed_;            ///< Until the coordinator has heard of it.
};

}  // namespace accel::rendezvous
