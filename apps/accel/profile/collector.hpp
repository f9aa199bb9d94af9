// Starts a profile on a job's machines, and reads their replies until all have finished.
#pragma once

#include <functional>
#include <set>
#include <vector>

#include "analysis/profile/profile.hpp"
#include "jobs.hpp"

namespace accel {

class ProfileCollector {
 public:
  /// Starts to profile `ranks`, or all ranks if that is empty. If another profile of the job is
  /// running, it waits for that to end. Throws an Error if the job lacks one of the ranks.
  ProfileCollector(const RunningJob& job, const std::vector<int>& ranks, double seconds);

  /// Returns the profile once the machines have sent all of it, or have stopped answering. The
  /// profile ends early when `is_interrupted` returns true.
  analysis::Profile collect(const std::function<bool()>& is_interrupted);

 private:
  using Action = protocol::ProfileRanks::Action;

  struct Reply : protocol::MachineProfile {
    std::string host;
  };
  struct Round {
    analysis::Nanoseconds sent = 0, received = 0;
    std::vector<Reply> replies;  ///< From the machines that have answered and that run ranks.
    text::Strings other_hosts;

    bool is_busy() const;
  };

  Round ask(Action action);
  bool try_to_start();
  void choose_ranks(const Round& round);
  /// Adds a round's replies to the profile. Returns true if a machine has more pieces ready.
  bool take(const Round& round);

  const RunningJob& job_;
  protocol::ProfileRanks request_;
  analysis::Profile profile_;
  std::set<int> running_;  ///< The machines that have more to send, each known by its first rank.
};

}  // namespace accel
