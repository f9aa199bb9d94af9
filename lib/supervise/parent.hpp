// Whoever started this accel and is told how the job goes.
#pragma once

#include <memory>
#include <string>

#include "job/record.hpp"
#include "supervise/child.hpp"

namespace accel::supervise {

/// Writes a report's text and note to the log.
void show(const protocol::Report& report);

/// This base class stands for a user's shell or a scheduler. A launcher that another accel started
/// through ssh or mpirun has a remote::Uplink instead.
class Parent {
 public:
  virtual ~Parent() = default;

  virtual std::string job_id() const { return job::new_id(); }
  /// True if a person may be at the terminal to press Ctrl-C.
  virtual bool is_interactive() const;
  /// True if the parent reads this accel's output on behalf of the user, and decides for itself
  /// when to give up on a stuck reader.
  virtual bool relays_output() const { return false; }

  /// Takes the parent's messages for as long as the result lives. `handler` answers its requests.
  virtual std::shared_ptr<void> listen(const Context& /*context*/,
                                       const protocol::Handler& /*handler*/) {
    return nullptr;
  }

  virtual void write_log(Console& console, std::string_view line) const {
    console.write(nullptr, line);
  }
  /// Shows a message that all of the job's launchers have at the same moment.
  virtual void say(log::Level level, const std::string& text) const { log::say(level, text); }
  virtual void report(const protocol::Report& report) const { show(report); }
  /// Called after the job's last output.
  virtual void end_output(Consoles& /*consoles*/) const {}
};

}  // namespace accel::supervise
