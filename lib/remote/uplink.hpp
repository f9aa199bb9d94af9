// A launcher's connection to the accel that started it through ssh or mpirun.
#pragma once

#include <optional>
#include <string>

#include "base/network.hpp"
#include "remote/framing.hpp"
#include "supervise/parent.hpp"

namespace accel::remote {

/// While an Uplink lives, a process started through ssh sends its log lines as messages to the
/// accel that started it. mpirun tears long lines apart, so its tasks print their own log and send
/// only their exit code.
class Uplink final : public supervise::Parent {
 public:
  /// Reads the job's description from an environment variable (mpirun), or waits for it on stdin
  /// (ssh). Throws an Error if it is unreadable.
  Uplink();

  bool through_ssh() const { return job_.options.machines.via == config::Via::ssh; }
  const plan::RemoteJob& job() const { return job_; }

  /// With ssh, tells the accel that started this one that this host is ready, waits for the
  /// rendezvous address and port, and puts them into `cluster`. With mpirun, returns at once.
  void await_start(plan::ClusterSpec& cluster);

  bool is_user() const override { return false; }
  void waits_for_save() const override { send(protocol::StillSaving{}); }
  std::string job_id() const override { return job_id_of(job_); }
  bool is_interactive() const override { return false; }
  bool relays_output() const override { return through_ssh(); }
  /// With ssh, the returned object also stops the ranks if the connection closes or falls silent.
  std::shared_ptr<void> listen(const supervise::Context& context,
                               const protocol::Handler& handler) override;
  void write_log(supervise::Console& console, std::string_view line) const override;
  void say(log::Level level, const std::string& text) const override;
  void report(const protocol::Report& report) const override;
  void end_output(supervise::Consoles& consoles) const override;

 private:
  class Listener;

  void send_line(std::string_view line) const;
  void send(const auto& message) const { send_line(encode(protocol::wrap(message))); }
  std::string await_line(double seconds);

  std::string unread_;  ///< What `await_line` has read beyond its line.
  plan::RemoteJob job_;
  bool has_input_ = true;
  ReservedPort port_;  ///< Reserved in case the other hosts are to meet at this one.
  std::optional<log::Override<log::Diversion>> log_;
};

}  // namespace accel::remote
