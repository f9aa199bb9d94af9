// The keys that a job's launchers use in their shared c10d store. protocol/rendezvous.hpp defines
// the messages that are stored under them.
#pragma once

#include <cstdint>
#include <string>

#include <fmt/format.h>

namespace accel::rendezvous::key {

/// Holds the Greeting. Every release uses this key, so that releases can recognize one another.
inline constexpr auto kGreeting = "accel/greeting";

/// Numbers the messages to the coordinator. A sender adds 1 to this counter, and writes its message
/// under `inbox` of the sum, which is called its ticket.
inline constexpr auto kTickets = "accel/tickets";

/// The coordinator's heartbeat: a counter that grows for as long as the coordinator runs.
inline constexpr auto kCoordinatorTicks = "accel/ticks";

/// Holds one message to the coordinator.
inline std::string inbox(std::int64_t ticket) { return fmt::format("accel/inbox/{}", ticket); }

/// Holds one message from the coordinator to all launchers.
inline std::string broadcast(std::int64_t number) {
  return fmt::format("accel/broadcast/{}", number);
}

/// Holds the coordinator's answer to the Join of the launcher whose random id is `token`.
inline std::string admission(const std::string& token) { return "accel/admission/" + token; }

/// Holds the ranks (an Assignment) last given to the launcher whose random id is `token`.
inline std::string assignment(const std::string& token) { return "accel/assignment/" + token; }

/// A launcher that has to exit abruptly sets this key, after it has killed its ranks.
inline std::string killed(const std::string& token) { return "accel/killed/" + token; }

/// Holds the analysis::Outcome of one launcher, or Disconnected if the launcher is lost.
inline std::string outcome(int attempt, int launcher) {
  return fmt::format("accel/outcome/{}/{}", attempt, launcher);
}

/// Holds the attempt's Report if `final` is true, and its latest HangWarning otherwise.
inline std::string verdict(int attempt, bool final) {
  return fmt::format("accel/{}/{}", final ? "verdict" : "hang_warning", attempt);
}

/// Holds the host name of one launcher of an attempt.
inline std::string host(int attempt, int launcher) {
  return fmt::format("accel/host/{}/{}", attempt, launcher);
}

/// Holds one launcher's reply to the PeerRequest that has this id.
inline std::string reply(const std::string& request_id, int launcher) {
  return fmt::format("accel/reply/{}/{}", request_id, launcher);
}

}  // namespace accel::rendezvous::key
