// The supervisor's end of lib/python/fork_server.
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

/// The Python that has imported what the ranks need, and forks blank processes to become them.
/// Where it cannot, it says why, and commands are executed as they would be without it.
class ForkServer {
 public:
  /// The fork server is started when it is first needed.
  ForkServer(const Context& context, plan::ForkServerPlan plan);

  /// Calls `then` from the event loop, once `count` more processes wait or none will come.
  void fork(int count, std::function<void()> then);
  /// Ends the processes that wait.
  void discard() { blanks_.clear(); }
  /// Gives `command` to a process that waits, or else executes it. It must name the job's Python,
  /// with the ranks' arguments or with a script.
  pid_t spawn(const Command& command);

 private:
  struct Request {
    int count = 0;
    std::function<void()> then;
    bool sent = false;
    bool forked = false;
  };
  struct Blank {
    pid_t pid = 0;
    Fd socket;
  };

  void start();
  void stop();
  void welcome(Fd socket, pid_t peer);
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
  std::array<std::string, 2> printed_;           ///< By the imports. Each rank prints it again.
  std::map<std::string, std::string> left_out_;  ///< Modules, with their effects.
  std::deque<Request> requests_;
  std::deque<Blank> blanks_;
  int arrived_ = 0;  ///< For the first request.
  Timer next_turn_;
  Timer watchdog_;
  std::uint64_t resident_ = 0;
  int idle_checks_ = 0;
  bool given_up_ = false;
};

}  // namespace accel::supervise
