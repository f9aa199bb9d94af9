// Finds this user's running jobs on this machine, and sends them requests for status, stacks or a
// stop.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/status.hpp"
#include "protocol/control.hpp"
#include "supervise/control/address.hpp"

namespace accel {

/// A running job, reached through the control socket of each of its launchers (accel processes) on
/// this machine.
class RunningJob {
 public:
  static std::vector<RunningJob> all();
  /// `name` is an id, a pid or a log folder, or is empty for the only job. Returns nothing if no
  /// such job runs here. Throws an Error if `name` is empty and several jobs run.
  static std::optional<RunningJob> find(const std::string& name);
  /// Like `find`, but throws an Error that says what to do if no such job runs here.
  static RunningJob require_running(const std::string& name);

  const std::string& id() const { return sockets_.front().id; }
  bool has_ended() const;

  /// The state in the result is "unknown" if the job does not answer.
  analysis::JobStatus summary() const;
  /// Returns the summary together with the ranks and the pace, if the job's machines answer.
  analysis::JobStatus overview() const;

  // These throw an Error if the job does not answer.
  analysis::JobStatus status(bool with_history = false) const;
  /// Returns the status with the stack of `rank`, or with those of all ranks for -1.
  analysis::JobStatus stacks(int rank) const;
  /// Tells the whole job to stop, and returns without waiting for that.
  void stop() const;

  /// Gives one of the requests of protocol/shared/observer.hpp to `rank`, or to all ranks for -1.
  /// Returns the replies of those that answer, by rank.
  template <typename Request>
  std::map<int, typename Request::Reply> ask_ranks(const Request& request, int rank = -1) const {
    std::map<int, typename Request::Reply> replies;
    for (const protocol::RankReply& each : ask_ranks({.request = wrap(request), .rank = rank})) {
      if (auto reply = protocol::from_body<typename Request::Reply>(each.body))
        replies.emplace(each.rank, std::move(*reply));
    }
    return replies;
  }

  /// Gives one of the requests that a machine answers to all of the job's machines, and returns
  /// their replies. A machine that does not answer within `timeout` seconds has a null body.
  std::vector<protocol::MachineReply> ask_machines(const protocol::Envelope& request,
                                                   double timeout) const;

 private:
  std::vector<protocol::RankReply> ask_ranks(const protocol::AskRanks& request) const;
  std::optional<analysis::StatusReplies> ask(const protocol::GetStatus& request) const;
  analysis::JobStatus require(const protocol::GetStatus& request) const;
  [[noreturn]] void fail_without_answer() const;
  void follow_new_id() const;
  void find_sites(analysis::JobStatus& job) const;

  /// The control sockets of the job's launchers. Their names hold the job's id, which a launcher
  /// may change when it joins the job's other launchers; follow_new_id() then updates this list.
  mutable std::vector<supervise::ControlAddress> sockets_;
  /// The control sockets of all jobs at the time this job was found. follow_new_id() uses them to
  /// tell which sockets are new.
  std::vector<supervise::ControlAddress> known_sockets_;
  /// Caches, by rank, the code location that find_sites() found for a rank that others wait for.
  mutable std::map<int, analysis::Site> sites_;
};

/// Returns the log folder of one run: the target of the link `name`/latest if there is one, and
/// otherwise the folder `name` itself.
std::string run_folder(const std::string& name);

}  // namespace accel
