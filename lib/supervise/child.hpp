// A process that the supervisor starts and whose output it relays.
#pragma once

#include <functional>

#include "base/children.hpp"
#include "job/recorder.hpp"
#include "supervise/job_state.hpp"
#include "supervise/output/relay.hpp"

namespace accel::supervise {

/// What a workload is given to run with.
struct Context {
  asio::io_context& io;
  Children& children;
  Consoles& consoles;
  JobState& state;
  job::Recorder& recorder;
  /// Gives the job the id on which its launchers have agreed.
  std::function<void(const std::string&)> set_job_id;
  const Environment& inherited;
  double shutdown_timeout;
};

/// One supervised process and its two output streams.
class Child {
 public:
  Child(const Context& context, Relay::Options out, Relay::Options err);

  /// Gives it `input`, or /dev/null for -1. `on_exit` comes after what it wrote has been read.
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

/// Writes out the last of the children's output, starting with a line that one of them left open.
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
