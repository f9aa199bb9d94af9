// The messages of `accel profile`. The command sends ProfileRanks to every machine. Each machine's
// supervisor then sends SampleStacks and RecordOperators to the observers of its ranks, and queues
// their replies until the command reads them.
//
// Requests may come through the rendezvous store, which anyone on the network can write to. So they
// hold only numbers, and each receiver keeps those within bounds.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "protocol/shared/observer.hpp"

namespace accel::protocol {

/// Reads the clock of all times in a profile, which torch's profiler uses too.
inline std::int64_t epoch_nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

// From the supervisor to an observer.

struct SampledThread {
  std::string name;  ///< Empty for the main thread.
  /// Indexes into the frames that the process has sent in this profile, the innermost call first.
  std::vector<std::size_t> stack;

  ACCEL_FIELDS(SampledThread, name, stack)
};

/// What a process is doing at one moment.
struct StackSample {
  std::vector<Frame> frames;  ///< The frames that no earlier sample of this profile had.
  std::vector<SampledThread> threads;

  ACCEL_FIELDS(StackSample, frames, threads)
};

struct SampleStacks {
  static constexpr auto kType = "sample_stacks";
  using Reply = StackSample;

  std::uint32_t profile = 0;  ///< The profile's id.

  ACCEL_FIELDS(SampleStacks, profile)
};

/// What the events of torch's profiler have in common if they differ only in their times.
struct EventKind {
  /// As in a Chrome trace: "X" for an operator or a kernel, or "s" and "f" for an arrow's two ends.
  std::string phase;
  std::string name;
  std::string category;
  std::string track;  ///< Such as "operators" or "GPU 0, stream 7".
  Json args;          ///< Details, such as a kernel's grid.

  ACCEL_FIELDS(EventKind, phase, name, category, track, args)
};

/// How a rank's recording with torch's profiler stands.
struct RecordingStatus {
  enum class State {
    waiting,    ///< The recording begins after the rank's next step.
    recording,  ///< torch's profiler is on, or is being turned on.
    stopping,   ///< The training is paused while torch's profiler gathers its events.
    sending,    ///< The rank has events that have not been read.
    done,
  };
  /// Why the recording did not begin, or ended before the profile did.
  enum class Limit {
    none,
    no_step,           ///< The rank took no step at which the recording could begin.
    size,              ///< Further steps would have made the trace too large.
    long_step,         ///< The rank computed for a long time without finishing a step.
    scripts_profiler,  ///< The script uses torch's profiler itself.
    other_thread,      ///< The training does not run on the main thread.
    error,
  };

  State state = State::waiting;
  Limit limit = Limit::none;
  std::string error;          ///< What went wrong, for Limit::error.
  int steps = 0;              ///< How many whole steps were recorded.
  double pause = 0;           ///< For how many seconds starting and stopping held up the training.
  std::int64_t left_out = 0;  ///< How many of the latest events exceeded `most_events`.

  ACCEL_FIELDS(RecordingStatus, state, limit, error, steps, pause, left_out)
};

NLOHMANN_JSON_SERIALIZE_ENUM(RecordingStatus::State,
                             {{RecordingStatus::State::done, "done"},
                              {RecordingStatus::State::waiting, "waiting"},
                              {RecordingStatus::State::recording, "recording"},
                              {RecordingStatus::State::stopping, "stopping"},
                              {RecordingStatus::State::sending, "sending"}})
NLOHMANN_JSON_SERIALIZE_ENUM(RecordingStatus::Limit,
                             {{RecordingStatus::Limit::none, "none"},
                              {RecordingStatus::Limit::no_step, "no_step"},
                              {RecordingStatus::Limit::size, "size"},
                              {RecordingStatus::Limit::long_step, "long_step"},
                              {RecordingStatus::Limit::scripts_profiler, "scripts_profiler"},
                              {RecordingStatus::Limit::other_thread, "other_thread"},
                              {RecordingStatus::Limit::error, "error"}})

struct OperatorBatch {
  RecordingStatus status;
  std::vector<EventKind> kinds;  ///< The kinds that no earlier batch of this profile had.
  /// For each event: the index of its kind, its time in nanoseconds since the epoch, and either its
  /// duration in nanoseconds or its arrow's id.
  std::vector<std::array<std::int64_t, 3>> events;

  ACCEL_FIELDS(OperatorBatch, status, kinds, events)
};

struct RecordOperators {
  static constexpr auto kType = "record_operators";
  using Reply = OperatorBatch;

  enum class Action {
    record,   ///< Begins the recording, or only reports on it if it has begun.
    read,     ///< Ends the recording, and returns the next few events once it has ended.
    discard,  ///< Ends the recording, and frees its events.
  };

  std::uint32_t profile = 0;
  Action action = Action::record;
  int most_events = 0;

  ACCEL_FIELDS(RecordOperators, profile, action, most_events)
};

NLOHMANN_JSON_SERIALIZE_ENUM(RecordOperators::Action,
                             {{RecordOperators::Action::discard, "discard"},
                              {RecordOperators::Action::record, "record"},
                              {RecordOperators::Action::read, "read"}})

// From the command to each machine.

/// One reply of an observer. Exactly one of `sample` and `operators` is set.
struct ProfilePiece {
  int rank = 0;
  int helper = 0;  ///< The pid of a process that the rank has started; 0 for the rank itself.
  /// When the supervisor asked and got the reply, in nanoseconds since the epoch.
  std::int64_t asked_at = 0, answered_at = 0;
  std::optional<StackSample> sample;
  std::optional<OperatorBatch> operators;

  ACCEL_FIELDS(ProfilePiece, rank, helper, asked_at, answered_at, sample, operators)
};

struct MachineProfile {
  enum class State {
    idle,     ///< The machine runs no profile.
    busy,     ///< The machine runs another profile, or is still ending a cancelled one.
    running,  ///< More pieces will come.
    done,     ///< These are the last pieces.
  };

  State state = State::idle;
  std::int64_t time = 0;    ///< The machine's clock, in nanoseconds since the epoch.
  std::vector<int> ranks;   ///< All ranks of the machine.
  std::vector<int> silent;  ///< The ranks that have left the latest SampleStacks unanswered.
  std::vector<ProfilePiece> pieces;
  bool has_more = false;  ///< True if further pieces are ready.

  ACCEL_FIELDS(MachineProfile, state, time, ranks, silent, pieces, has_more)
};

/// Controls a machine's profile, and reads the pieces that are ready. A machine cancels its profile
/// if the command stops sending this request.
struct ProfileRanks {
  static constexpr auto kType = "profile_ranks";
  using Reply = MachineProfile;

  enum class Action {
    read,
    start,
    finish,  ///< Ends the profile early. Its pieces can still be read.
    cancel,
  };

  std::uint32_t profile = 0;  ///< An id that the command chooses at random.
  Action action = Action::read;

  // These matter only to Action::start.
  std::vector<int> ranks;  ///< The ranks to profile; empty for all.
  double seconds = 0;
  double interval = 0;  ///< The seconds between two samples of a process.
  int most_events = 0;  ///< The limit on each rank's events from torch's profiler.

  ACCEL_FIELDS(ProfileRanks, profile, action, ranks, seconds, interval, most_events)
};

}  // namespace accel::protocol
