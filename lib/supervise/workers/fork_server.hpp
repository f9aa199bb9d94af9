// Starts and drives the fork server of --preload, whose own code is in lib/python/fork_server.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/unix_socket.hpp"
#include "plan/job.hpp"
#include "protocol/channel.hpp"
#include "supervise/child.hpp"

namespace accel::supervise {

/// The fork server is a Python process that has imported the modules that the ranks need. It forks
/// children, each of which waits for a command and then becomes a rank. If forking is unsafe or
/// fails, accel warns, and executes the commands as it would without --preload.
class ForkServer {
 public:
  /// The fork server is started when it is first needed.
  ForkServer(const Context& context, plan::ForkServerPlan plan);

  /// Asks for `count` more forked children. Calls `then` from the event loop when they are ready,
  /// or when accel has given up on the fork server.
  void fork(int count, std::function<void()> then);
  /// Closes the sockets of the forked children that have no command yet, which makes them exit.
  void discard() { forked_children_.clear(); }
  /// Runs `command` in a forked child, or executes it if no child is ready. Returns its pid. The
  /// command must run the job's Python, either with the ranks' arguments or with one of accel's
  /// scripts.
  pid_t spawn(const Command& command);

 private:
  struct Request {
    int count = 0;
    std::function<void()> then;
    bool sent = false;
    bool forked = false;
  };
  struct ForkedChild {
    pid_t pid = 0;
    Fd socket;
  };

  void start();
  void stop();
  void accept(Fd socket, pid_t peer);
  void take_reply(const protocol::Json& body);
  void advance();
  void check_progress();
  void give_up(const std::string& why);

  const Context& context_;
  plan::ForkServerPlan plan_;
  std::string name_;
  UnixListener listener_;
  std::unique_ptr<Child> process_;
  std::optional<protocol::SocketChannel> channel_;
  /// What the imports wrote to stdout and stderr. Each rank prints it again, as if it had imported.
  std::array<std::string, 2> printed_;
  /// The modules that are unsafe to import before a fork, each with the side effects of its import.
  std::map<std::string, std::string> left_out_;
  std::deque<Request> requests_;
  std::deque<ForkedChild> forked_children_;
  int arrived_ = 0;  ///< How many children have connected for the oldest request.
  Timer next_turn_;
  Timer watchdog_;
  std::uint64_t resident_ = 0;  ///< The server's resident memory at the last check of its progress.
  int idle_checks_ = 0;
  bool given_up_ = false;
};

}  // namespace accel::supervise
