// The interface through which accel sends its messages and results to whoever started it.
#pragma once

#include <memory>
#include <string>

#include "job/record.hpp"
#include "supervise/child.hpp"

namespace accel::supervise {

/// Writes a report's text and note to the log, after the job's summary and findings if it is the
/// last report.
void show(const protocol::Report& report);

/// This base class stands for a user's shell or a scheduler. A launcher that another accel started
/// through ssh or mpirun has a remote::Uplink instead.
class Parent {
 public:
  virtual ~Parent() = default;

  virtual std::string job_id() const { return job::new_id(); }
  /// False if another accel has started this one.
  virtual bool is_user() const { return true; }
  /// True if a person may be at the terminal to press Ctrl-C.
  virtual bool is_interactive() const;
  /// True if another accel reads this one's output through ssh and prints it for the user. That
  /// accel then decides when to discard output that nobody reads, so this one must not.
  virtual bool relays_output() const { return false; }

  /// Receives messages from the accel that started this one, if any, until the returned object is
  /// destroyed. `handler` answers the requests among them.
  virtual std::shared_ptr<void> listen(const Context& /*context*/,
                                       const protocol::Handler& /*handler*/) {
    return nullptr;
  }

  virtual void write_log(Console& console, std::string_view line) const {
    console.write(nullptr, line);
  }
  /// Logs a message that the accel on every machine logs at the same moment, such as a hang
  /// warning. With ssh, the user sees only one copy.
  virtual void say(log::Level level, const std::string& text) const { log::say(level, text); }
  virtual void report(const protocol::Report& report) const { show(report); }
  /// Called each time that accel waits for another --shutdown_timeout because of a save.
  virtual void waits_for_save() const {}
  /// Called after the job's last output.
  virtual void end_output(Consoles& /*consoles*/) const {}
};

}  // namespace accel::supervise
