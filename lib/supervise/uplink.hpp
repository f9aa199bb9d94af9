// What an accel that was started through ssh or mpirun says to the one that started it, and the
// reverse.
//
// Orders go down on standard input, a message on each line. The job's output comes up unchanged.
// Replies are mixed into its stderr, each behind a marker that holds the job's random token.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>

#include "base/events.hpp"
#include "base/network.hpp"
#include "plan/job.hpp"
#include "supervise/job_state.hpp"

namespace accel::supervise {

/// Goes down as an order, and comes back as its reply.
struct Heartbeat {};

namespace order {

struct Start {
  std::string address;
  int port = 0;
  int launchers = 0;  ///< That could be reached.
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Start, address, port, launchers)
};

struct Signal {
  int number = 0;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Signal, number)
};

/// Another host has failed in a way that the launchers may not have told one another.
struct Abort {};

/// Is answered with a Description of that host alone.
struct Describe {
  int serial = 0;
  analysis::Question question;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Describe, serial, question)
};

}  // namespace order

/// Through ssh, a plan::RemoteJob comes before these.
using Order = std::variant<order::Start, order::Signal, order::Abort, Heartbeat, order::Describe>;

namespace reply {

/// The host has planned its ranks, and waits for the order to start.
struct Ready {
  int free_port = 0;
  std::string client_address;  ///< The two ends of its ssh connection.
  std::string server_address;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Ready, free_port, client_address, server_address)
};

struct Log {
  log::Level level = log::Level::info;
  std::string text;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Log, level, text)
};

struct Description {
  int serial = 0;
  analysis::MachineStatus status;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Description, serial, status)
};

}  // namespace reply

using Reply = std::variant<reply::Ready, reply::Log, Result, Heartbeat, reply::Description>;

/// Through ssh, it also stands alone before and after the job's output on each stream, to part that
/// from the output of login scripts.
inline std::string marker_of(const plan::RemoteJob& job) { return "\x1e" + job.token; }

/// Seconds between heartbeats, of which ten fit the timeout.
inline double heartbeat_interval(const plan::RemoteJob& job) {
  return std::max(job.options.machines.heartbeat_timeout.value / 10, 0.001);
}

/// The end on the remote host. Through ssh, this process's log goes up as replies while it lives.
/// mpirun tears long lines, so its tasks print their own log, and their Result has no text.
class Uplink {
 public:
  /// Takes the job from mpirun's variable, or waits for it. Throws an Error if it is unreadable.
  Uplink();

  bool through_ssh() const { return job_.options.machines.via == config::Via::ssh; }
  const plan::RemoteJob& job() const { return job_; }
  void send(const Reply& reply) const;
  /// Tells the user how an attempt or the job ended.
  void report(const Result& result) const;

  /// Says that this host is ready, and waits to hear where the launchers meet.
  void await_start(plan::ClusterSpec& cluster);

  /// While it lives, gives orders to the JobState. Through ssh, it stops the ranks once the
  /// orders stop coming.
  class Listener {
   public:
    Listener(asio::io_context& io, Uplink& uplink, JobState& state, Workload& workload);

   private:
    void take_orders();
    void count_silence();
    void lose_connection(const std::string& why);

    Uplink& uplink_;
    JobState& state_;
    Workload& workload_;
    Watch input_;
    Timer timer_;
    int missed_heartbeats_ = 0;
    bool lost_ = false;
  };

 private:
  /// False at the end of the input.
  bool read_more();
  std::optional<std::string> take_line();
  std::string await_line(double seconds);

  std::string received_;
  plan::RemoteJob job_;
  ReservedPort port_;  ///< In case this host is to be the meeting place.
  std::optional<log::Override<log::Diversion>> log_;
};

}  // namespace accel::supervise
