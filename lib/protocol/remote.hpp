// The messages between the accel that the user ran and the launchers that it starts on other hosts
// through ssh or mpirun.
//
// That accel also sends them the requests of control.hpp, and they send it their Reports.
#pragma once

#include <string>

#include "base/log.hpp"
#include "protocol/shared/envelope.hpp"

namespace accel::protocol {

/// The type of the first message to a remote launcher, which tells it what to run. The body is a
/// plan::RemoteJob, passed through `protect_bytes` so that strings that are not UTF-8 survive.
inline constexpr auto kRunJob = "run_job";

// Messages from the accel that the user ran to a launcher on another host.

/// Every host has planned its ranks, so the launchers may begin their rendezvous.
struct Start {
  static constexpr auto kType = "start";

  std::string address;  ///< The rendezvous endpoint, together with `port`.
  int port = 0;
  int launchers = 0;  ///< How many hosts could be reached.

  ACCEL_FIELDS(Start, address, port, launchers)
};

/// The launcher is to act as if it had got this signal.
struct Signal {
  static constexpr auto kType = "signal";

  int number = 0;

  ACCEL_FIELDS(Signal, number)
};

/// Tells a launcher to end the job because another host has failed. The launchers may not have
/// learned of that failure from one another.
struct Abort {
  static constexpr auto kType = "abort";
};

/// Shows each end that the connection still works.
struct Ping {
  static constexpr auto kType = "ping";
  struct Reply {};
};

// Messages from a launcher on another host to the accel that started it.

/// Says that the launcher has worked out which ranks its host will run, and now waits for Start.
struct HostReady {
  static constexpr auto kType = "host_ready";

  int free_port = 0;           ///< A port that the host has reserved for the rendezvous.
  std::string client_address;  ///< The address from which sshd saw the connection come.
  std::string server_address;  ///< The host's own address on that connection.

  ACCEL_FIELDS(HostReady, free_port, client_address, server_address)
};

/// The launcher waits for another --shutdown_timeout, because its ranks are writing a checkpoint.
struct StillSaving {
  static constexpr auto kType = "still_saving";
};

/// A log message of the remote launcher, for the accel that started it to show to the user.
struct LogLine {
  static constexpr auto kType = "log";

  log::Level level = log::Level::info;
  std::string text;
  bool from_all = false;  ///< True if every launcher sends the same line.

  ACCEL_FIELDS(LogLine, level, text, from_all)
};

}  // namespace accel::protocol
