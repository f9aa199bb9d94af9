// Finds this user's running jobs, and asks them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/status.hpp"
#include "protocol/control.hpp"
#include "supervise/control/address.hpp"

namespace accel {

/// A job, known by the control sockets of those of its launchers that run on this machine.
class RunningJob {
 public:
  static std::vector<RunningJob> all();
  /// `name` is an id, a pid or a log folder, or is empty for the only job. Returns nothing if no
  /// such job runs here. Throws an Error if `name` is empty and several jobs run.
  static std::optional<RunningJob> find(const std::string& name);

  const std::string& id() const { return sockets_.front().id; }
  bool has_ended() const;

  /// The state in the result is "unknown" if the job does not answer.
  analysis::JobStatus summary() const;

  // These throw an Error if the job does not answer.
  analysis::JobStatus status() const;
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

 private:
  std::vector<protocol::RankReply> ask_ranks(const protocol::AskRanks& request) const;
  std::optional<analysis::StatusReplies> ask(const protocol::GetStatus& request) const;
  analysis::JobStatus require(const protocol::GetStatus& request) const;
  [[noreturn]] void fail_without_answer() const;
  void follow_new_id() const;
  void find_sites(analysis::JobStatus& job) const;

  /// A launcher takes its job's id when it joins the rendezvous, and its socket's name changes
  /// then.
  mutable std::vector<supervise::ControlAddress> sockets_;
  /// The sockets of all jobs, when this one was found.
  std::vector<supervise::ControlAddress> known_sockets_;
  /// Where each straggler spends its time, for those whose samples do not say.
  mutable std::map<int, analysis::Site> sites_;
};

/// Returns the folder of the run that `name` means: the folder itself, or the newest run in it.
std::string run_folder(const std::string& name);

}  // namespace accel
