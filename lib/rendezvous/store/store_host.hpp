// Runs the store's process and the coordinator, in the one launcher that hosts them for the job.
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

/// Returns the command that runs PyTorch's store. That is accel-store if it is installed, and else
/// a script for the job's Python, which `python` may name. Throws if there is neither.
StoreCommand store_command(const host::Host& host, const std::string& python);

/// Runs the store's server process and the Coordinator. It passes the Coordinator the messages that
/// launchers write to the store, reports their closed connections, and advances its clock.
class StoreHost {
 public:
  struct Socket {
    Fd listener;
    std::string address;  ///< The address at which this machine reaches the listener.
    int port = 0;
  };

  /// `on_death` is called if the store's process ends before `close` has ended it. Clients can
  /// connect at once, but get no answer until the process has been started through `starter`.
  StoreHost(asio::io_context& io, Children& children, Command command, Socket socket,
            const Join& own, const std::string& token, double heartbeat_timeout,
            std::optional<AttemptFile> attempt_file, std::function<void(const Error&)> on_death);
  StoreHost(const StoreHost&) = delete;
  StoreHost& operator=(const StoreHost&) = delete;
  ~StoreHost();

  /// Returns a function that starts the store's process. That function does nothing if this object
  /// has been closed or destroyed in the meantime.
  std::function<void(const Spawner&)> starter();

  const std::string& address() const { return address_; }
  bool misses_machines() const { return coordinator_.misses_machines(); }

  /// Ends the store once no launcher needs it, or after `timeout` seconds, then calls `done`.
  void close(double timeout, std::function<void()> done);

 private:
  struct Watched {
    Connection connection;
    std::string liveness_socket;  ///< From KeepAlive; empty if the launcher is on another machine.
  };

  void start(const Spawner& spawner);
  Error death(const std::string& program, const ExitStatus& status) const;
  void put(const std::string& key, const StoreBody& body);
  void read_inbox();
  void tick();
  void watch(const std::string& token, const KeepAlive& keep_alive);
  bool has_closed(const std::string& token) const;
  void report_closed_connections();
  void post_disconnected(const std::string& token, bool ranks_ended);
  void skip_unused_tickets();
  void close_if_deserted();
  void shut();

  Children& children_;
  Command command_;
  std::shared_ptr<Fd> listener_;  ///< Held until the store's process has inherited it.
  std::function<void(const Error&)> on_death_;
  std::string address_;
  int port_;
  double tick_;
  /// Collects the store's output, which is shown only if the store dies. The store warns of every
  /// stray connection, which would be noise on the console.
  Fd output_;
  pid_t pid_ = 0;
  std::optional<StoreClient> reader_;
  std::optional<StoreClient> writer_;
  std::optional<AttemptFile> attempt_file_;
  Coordinator coordinator_;
  Timer ticker_;
  Timer closing_;
  std::function<void()> on_closed_;

  /// To post a message to the coordinator, a launcher takes the next number (a ticket) from a
  /// counter in the store, and writes under the key of that number. This is the next one to read.
  std::int64_t next_ticket_ = 1;
  /// How many tickets the launchers had taken at the last call of `tick`.
  std::int64_t tickets_ = 0;
  double stalled_ = 0;  ///< The seconds for which the inbox has had unread slots at every tick.
  std::map<std::string, Watched> watched_;  ///< The launchers' connections, by token.
  /// The tokens of closed connections whose Disconnected has not reached the coordinator yet.
  std::set<std::string> closed_;
};

}  // namespace accel::rendezvous
