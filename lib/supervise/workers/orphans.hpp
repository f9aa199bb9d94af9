// Ends the processes that ranks or hooks have left behind, but lets those that work finish first.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "base/children.hpp"
#include "base/text.hpp"
#include "supervise/saves/activity.hpp"

namespace accel::supervise {

/// Orphans become this process's children, whatever group or session they have moved to.
class Orphans {
 public:
  enum class Kind {
    independent,  ///< Such as an upload. It may finish any work, and is named if it is ended.
    part_of_job,  ///< Of no use without its rank. It may finish only a save.
    handles_stop  ///< A program behind a wrapper, which needs SIGTERM in order to save.
  };
  using Classifier = std::function<Kind(pid_t)>;

  /// `store_port` is the attempt's MASTER_PORT, or 0.
  Orphans(asio::io_context& io, Children& children, double shutdown_timeout, int store_port,
          Classifier classify);

  /// Sends SIGTERM to those that have nothing to finish. False once none is left. An idle process
  /// stays while ranks run or other leftovers work, since it may serve them, as in a pipeline.
  bool sweep(bool ranks_run = false);
  /// Sends SIGTERM to those that are still waited for. False if there was none.
  bool stop_waiting();
  /// Makes every later sweep send SIGKILL.
  void kill() { killing_ = true; }
  /// Does all of the above, each at its time. It calls `then` within a bounded time.
  void end_all(const std::function<void()>& then);

  /// A sentence for each process that was ended in the middle of its work.
  const text::Strings& cut_short() const { return cut_short_; }

 private:
  struct Process {
    Activity activity;
    Kind kind = Kind::independent;
    double found_at = now();
    std::string work;  ///< "working", or what Activity::saving says. Empty if it was idle.
    double cpu_seconds = 0;
    bool announced = false;
    bool signalled = false;
    bool named = false;
  };

  void look_at(pid_t pid, Process& process, Connections& connections);
  bool shows_life(pid_t pid, Process& process, Connections& connections) const;
  void end(pid_t pid, Process& process);

  Children& children_;
  double shutdown_timeout_;
  int store_port_;
  Classifier classify_;
  std::map<pid_t, Process> processes_;
  std::optional<double> deadline_;
  double looked_at_ = 0;
  double worked_at_ =
      0;  ///< When a process was last seen to work, or an independent one was found.
  bool waiting_ = true;
  bool killing_ = false;
  text::Strings cut_short_;
  Timer timer_;
};

}  // namespace accel::supervise
