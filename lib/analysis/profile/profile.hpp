// What `accel profile` has learned of a job, put together from the replies of the job's machines.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "analysis/stacks.hpp"
#include "protocol/shared/profile.hpp"

namespace accel::analysis {

/// Nanoseconds since the epoch, or between two such times.
using Nanoseconds = std::int64_t;

/// Estimates by how much a machine's clock is ahead of the command's.
class ClockOffset {
 public:
  /// Adds a reading of the machine's clock, taken between two readings of the command's clock.
  void add(Nanoseconds sent, Nanoseconds machine, Nanoseconds received);
  /// Returns the smallest offset that agrees with all readings. It is 0 for synchronized clocks,
  /// which agree better than a message could measure.
  Nanoseconds value() const;

 private:
  Nanoseconds at_least_ = std::numeric_limits<Nanoseconds>::min();
  Nanoseconds at_most_ = std::numeric_limits<Nanoseconds>::max();
};

/// The frames of a sampled stack, the innermost first. Equal frames have the same address.
using SampledStack = std::vector<const Frame*>;

/// A time for which a thread is taken to have had one stack: from one sample to the next.
struct StackSpan {
  Nanoseconds begin = 0, end = 0;
  const SampledStack* stack = nullptr;
};

struct ProcessProfile {
  std::map<std::string, std::vector<StackSpan>> threads;  ///< By name; "" is the main thread.
  bool is_loader_worker = false;
  std::vector<const Frame*> frames;  ///< The frames in the order in which the process sent them.
  Nanoseconds sampled_from = 0;      ///< When the process was first asked for a sample.
  Nanoseconds sampled_until = 0;     ///< When the process last answered.
};

struct RankProfile {
  std::string host;
  ClockOffset clock;
  /// The rank's own process under the key 0, and the processes that it started under their pids.
  std::map<int, ProcessProfile> processes;
  bool is_silent = false;    ///< True if the rank left the latest request for a sample unanswered.
  bool is_complete = false;  ///< True if the rank's machine has sent all that it had.
  std::optional<protocol::RecordingStatus> recording;
  std::vector<protocol::EventKind> kinds;
  std::vector<std::array<std::int64_t, 3>> events;  ///< As in protocol::OperatorBatch.
};

class Profile {
 public:
  Profile() = default;
  // The spans point into the profile's own sets, so it can be moved but not copied.
  Profile(Profile&&) = default;
  Profile& operator=(Profile&&) = default;

  /// Adds a rank to those that are profiled. `add` ignores what it is told of any other rank.
  void add_rank(int rank, const std::string& host) { ranks_[rank].host = host; }
  /// Adds a machine's reply to a request that was sent and answered at the given times.
  void add(const protocol::MachineProfile& reply, Nanoseconds sent, Nanoseconds received);

  const std::map<int, RankProfile>& ranks() const { return ranks_; }
  bool has_samples() const { return !stacks_.empty(); }
  /// Returns when the first sample began and the last one ended, on the command's clock.
  std::pair<Nanoseconds, Nanoseconds> period() const;

 private:
  void add_sample(ProcessProfile& process, const protocol::ProfilePiece& piece,
                  const protocol::StackSample& sample);

  std::map<int, RankProfile> ranks_;
  std::set<Frame> frames_;
  std::set<SampledStack> stacks_;
};

/// True for the function in which a DataLoader's worker spends its life.
bool is_worker_loop(const Frame& frame);

}  // namespace accel::analysis
