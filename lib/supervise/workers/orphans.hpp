// Ends the processes that ranks or hooks have left behind, but lets busy ones finish their work.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "base/children.hpp"
#include "base/text.hpp"
#include "supervise/saves/activity.hpp"

namespace accel::supervise {

/// The supervisor is a subreaper, so every orphan becomes its child, whichever process group or
/// session the orphan has moved to.
class Orphans {
 public:
  enum class Kind {
    /// A process with a task of its own, such as an upload. It may finish any work, and the user is
    /// told if accel ends it.
    independent,
    /// A process that is useless without its rank, such as a data loader worker. accel waits for it
    /// only while it is writing a checkpoint or uploading.
    part_of_job,
    /// A training program whose wrapper script has exited. It gets SIGTERM at once, so that its
    /// handler can save a checkpoint.
    handles_stop
  };
  using Classifier = std::function<Kind(pid_t)>;

  /// `store_port` is the attempt's MASTER_PORT, or 0.
  Orphans(asio::io_context& io, Children& children, double shutdown_timeout, int store_port,
          Classifier classify);

  /// Sends SIGTERM to the orphans that have nothing to finish, and returns whether any orphan is
  /// left. An idle, independent orphan is spared while ranks run or other orphans work, because it
  /// may be waiting for their output, as in a shell pipeline.
  bool reap(bool ranks_run = false);
  /// Sends SIGTERM to the orphans that have been spared so far. Returns false if there were none.
  bool stop_waiting();
  /// From now on, orphans get SIGKILL instead of SIGTERM, and none is spared.
  void kill() { killing_ = true; }
  /// Waits up to the shutdown timeout for busy orphans, then sends SIGTERM, and then SIGKILL. Calls
  /// `then` when no orphan is left, or shortly after the SIGKILL.
  void end_all(const std::function<void()>& then);

  /// Returns a sentence for each orphan that was ended in the middle of its work.
  const text::Strings& cut_short() const { return cut_short_; }

 private:
  struct Process {
    Activity activity;
    Kind kind = Kind::independent;
    double found_at = now();
    std::string work;  ///< "working", or what Activity::saving says. Empty for an idle process.
    double cpu_seconds = 0;
    bool announced_wait = false;  ///< True once the user was told that accel waits for the process.
    bool signalled = false;
    bool announced_end = false;  ///< True once the user was told that accel ends the process.
  };

  void scan(pid_t pid, Process& process, Connections& connections);
  bool is_busy(pid_t pid, Process& process, Connections& connections) const;
  void end(pid_t pid, Process& process);

  Children& children_;
  double shutdown_timeout_;
  int store_port_;
  Classifier classify_;
  std::map<pid_t, Process> processes_;
  std::optional<double> deadline_;
  double scanned_at_ = 0;
  /// When an orphan was last seen working, or a new independent orphan was found.
  double worked_at_ = 0;
  bool waiting_ = true;
  bool killing_ = false;
  text::Strings cut_short_;
  Timer timer_;
};

}  // namespace accel::supervise
