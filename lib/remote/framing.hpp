// How the messages of protocol/remote.hpp travel through ssh and mpirun.
//
// Messages to a launcher go to its standard input, one on each line. The job's output comes back
// unchanged. The launcher's messages are mixed into its stderr, each behind a marker.
#pragma once

#include <fmt/format.h>

#include "plan/job.hpp"
#include "protocol/remote.hpp"
#include "protocol/texts.hpp"

namespace accel::remote {

/// Returns the text that precedes each message from a remote accel. It holds the job's random
/// token, so the job's own output cannot pass for a message. Through ssh it is also printed alone
/// before and after the job's output on each stream, to set that apart from what login scripts
/// print.
inline std::string marker_of(const plan::RemoteJob& job) { return "\x1e" + job.token; }

/// Returns the job's id, which both ends derive from the token.
inline std::string job_id_of(const plan::RemoteJob& job) {
  return fmt::format("{:08x}", static_cast<std::uint32_t>(std::hash<std::string>{}(job.token)));
}

/// Returns the seconds between two pings. Ten of them fit into --heartbeat_timeout.
inline double ping_interval(const plan::RemoteJob& job) {
  return std::max(job.options.machines.heartbeat_timeout.value / 10, 0.001);
}

inline protocol::Envelope run_job_message(const plan::RemoteJob& job) {
  return {protocol::kRunJob, 0, protocol::protect_bytes(job)};
}

/// Parses a line that `run_job_message` produced. Returns nothing for any other line, as when
/// another release of accel sent it.
inline std::optional<plan::RemoteJob> job_in(std::string_view line) {
  const auto message = protocol::decode(line);
  if (!message || message->type != protocol::kRunJob) return std::nullopt;
  return protocol::from_body<plan::RemoteJob>(protocol::restore_bytes(message->body));
}

}  // namespace accel::remote
