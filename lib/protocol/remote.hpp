// The messages between an accel and the launchers that it starts through ssh or mpirun.
//
// Besides these, the requests of control.hpp go down to a launcher, and its Reports come up.
#pragma once

#include <string>

#include "base/log.hpp"
#include "protocol/shared/envelope.hpp"

namespace accel::protocol {

/// The type of the first message to a launcher. Its body is a plan::RemoteJob, whose texts travel
/// through `protect_bytes`.
inline constexpr auto kRunJob = "run_job";

// To a launcher.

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

/// Another host has failed, in a way that the launchers may not have told one another.
struct Abort {
  static constexpr auto kType = "abort";
};

/// Shows each end that the connection still works.
struct Ping {
  static constexpr auto kType = "ping";
  struct Reply {};
};

// From a launcher.

/// The host has planned its ranks, and waits for Start.
struct HostReady {
  static constexpr auto kType = "host_ready";

  int free_port = 0;           ///< A port that the host has reserved for the rendezvous.
  std::string client_address;  ///< The address from which sshd saw the connection come.
  std::string server_address;  ///< The host's own address on that connection.

  ACCEL_FIELDS(HostReady, free_port, client_address, server_address)
};

/// One of the launcher's own messages, for the user.
struct LogLine {
  static constexpr auto kType = "log";

  log::Level level = log::Level::info;
  std::string text;
  bool from_all = false;  ///< True if every launcher sends the same line.

  ACCEL_FIELDS(LogLine, level, text, from_all)
};

}  // namespace accel::protocol
