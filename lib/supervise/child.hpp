// A process that the supervisor starts and whose output it relays.
#pragma once

#include <functional>

#include "base/children.hpp"
#include "job/recorder.hpp"
#include "supervise/debugging/switchboard.hpp"
#include "supervise/job_state.hpp"
#include "supervise/output/relay.hpp"

namespace accel::supervise {

/// References to the supervisor's long-lived objects, for the classes that start and watch the
/// job's processes.
struct Context {
  asio::io_context& io;
  Children& children;
  Consoles& consoles;
  JobState& state;
  job::Recorder& recorder;
  Switchboard& switchboard;
  /// Changes the job's id, in its record and in its control socket's name, to the id on which the
  /// accel processes of all machines have agreed.
  std::function<void(const std::string&)> set_job_id;
  const Environment& inherited;  ///< The environment that accel was started with.
  double shutdown_timeout;
};

/// One supervised process and its two output streams.
class Child {
 public:
  Child(const Context& context, Relay::Options out, Relay::Options err);

  /// Starts the process with `input` as its stdin, or with /dev/null for -1. `on_exit` is called
  /// after the process has exited and its output has been read.
  /// Throws an Error if the program cannot be executed.
  void start(Command command, int input, std::function<void(ExitStatus)> on_exit,
             const Spawner& spawner = spawn);

  bool running() const { return running_; }
  pid_t pid() const { return pid_; }
  /// Signals the process, or its whole process group.
  void signal(int signal, bool group = false) const;

  Relay out;
  Relay err;

 private:
  Children& children_;
  pid_t pid_ = 0;
  bool running_ = false;
};

/// Writes out the children's remaining output. A child that has left a line unfinished on the
/// console goes first, so that no other child's output breaks that line.
void finish_output(auto& children) {
  for (const bool only_mid_line : {true, false}) {
    for (Child& child : children) {
      for (Relay* relay : {&child.out, &child.err}) {
        if (!only_mid_line || relay->is_mid_line()) relay->finish();
      }
    }
  }
}

}  // namespace accel::supervise
