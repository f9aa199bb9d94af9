// The messages between the supervisor and the observer in a rank: Python's observer in
// lib/python/observer, or the C++ runtime's.
//
// Each observed process connects to the abstract Unix socket that ACCEL_OBSERVER names, and sends
// a Hello. It then answers the supervisor's requests, and sends events of its own.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "protocol/shared/envelope.hpp"
#include "protocol/shared/timing.hpp"

namespace accel::protocol {

/// The longest message, in bytes, that a rank's observer may send. The supervisor closes the
/// connection of an observer that exceeds it.
inline constexpr std::size_t kLongestObserverLine = 1 << 20;

// The parts from which the messages are made.

/// The first line of a loop or an `if` statement in Python code.
struct Block {
  int line = 0;
  std::string code;  ///< Such as "for batch in loader:".

  auto operator<=>(const Block&) const = default;

  ACCEL_FIELDS(Block, line, code)
};

struct Frame {
  std::string file;  ///< The library's name, for native code without a source file.
  int line = 0;
  std::string function;
  std::string code;  ///< The text of the source line, if it is known.
  /// For the user's own code: the loops and conditions of the function that decide whether the line
  /// runs, the outermost first. They include an earlier `if` that returns or continues.
  std::vector<Block> blocks;

  auto operator<=>(const Frame&) const = default;

  ACCEL_FIELDS(Frame, file, line, function, code, blocks)
};

/// A call stack. The innermost frame comes first.
using Stack = std::vector<Frame>;

struct Thread {
  std::string name;
  Stack stack;

  ACCEL_FIELDS(Thread, name, stack)
};

struct Collective {
  /// The collective's sequence number in its process group, from 1. It is 0 for a send or receive.
  std::int64_t number = 0;
  std::string kind;    ///< The operation, such as "all_reduce".
  std::string shapes;  ///< The types and shapes of the inputs, such as "Float[8, 10]".
  Stack stack;         ///< Where the program called the collective.
  std::string thread;  ///< The name of the calling thread, unless that is the main thread.

  ACCEL_FIELDS(Collective, number, kind, shapes, stack, thread)
};

/// One process group, as one of its ranks sees it.
struct ProcessGroup {
  std::string name;          ///< The same on all ranks of the group; empty for the default group.
  std::vector<int> members;  ///< The ranks in the group; empty if it has all ranks.
  std::int64_t entered = 0;  ///< The number of the last collective that this rank has called.
  /// The oldest collective that has not finished. Its `kind` is empty if all have finished.
  Collective pending;
  /// The last few collectives that have finished. A broadcast can finish on one rank alone.
  std::vector<Collective> passed;
  /// True if the last few collectives came from more than one of the program's threads.
  bool is_shared = false;

  ACCEL_FIELDS(ProcessGroup, name, members, entered, pending, passed, is_shared)
};

struct Exception {
  std::string type;
  std::string message;  ///< A long message is cut short.
  Stack stack;
  /// True if the exception only passes on another rank's error. torch.distributed.checkpoint raises
  /// such an exception in every rank.
  bool is_relayed = false;

  ACCEL_FIELDS(Exception, type, message, stack, is_relayed)
};

/// How far a rank's training has come. A number that is not known is -1.
struct Steps {
  std::int64_t step = -1;   ///< The number of finished steps, as the framework counts them.
  std::int64_t total = -1;  ///< The step at which the training will end.
  /// The steps of all the program's trainings together, including those before a resume.
  std::int64_t position = -1;
  std::int64_t done = 0;  ///< How many steps this process has taken itself.

  ACCEL_FIELDS(Steps, step, total, position, done)
};

// The events that an observer sends without being asked.

/// The first message that an observed process sends to the supervisor. It says who is connecting.
struct Hello {
  static constexpr auto kType = "hello";

  /// The value of ACCEL_SLOT: the index of the process's rank among those that its launcher runs.
  int slot = 0;
  /// "program" for the rank's main process; "helper" for a data loader's worker and the like; or
  /// "store" for the host of the ranks' c10d store, which exits when this connection closes.
  std::string role = "program";
  int thread = 0;  ///< The kernel's id of the observer's own thread; 0 if it is not given.

  ACCEL_FIELDS(Hello, slot, role, thread)
};

/// The process is calling init_process_group with this rank and world size.
struct Joining {
  static constexpr auto kType = "joining";

  int rank = 0;
  int world_size = 0;

  ACCEL_FIELDS(Joining, rank, world_size)
};

/// The main thread has begun to import a module, or has finished.
struct Importing {
  static constexpr auto kType = "importing";

  bool active = false;

  ACCEL_FIELDS(Importing, active)
};

/// The program has come to its end, although threads and exit hooks may keep the process alive.
/// The process waits for the reply, which comes once the supervisor has read its output so far.
struct Ending {
  static constexpr auto kType = "ending";
  struct Reply {};

  int code = 0;  ///< The exit code that the process will have; 0 unless it is known to fail.
  Stack exit;    ///< Where the program called exit; empty if an exception ended it.
  std::string exit_message;  ///< The text that the program gave to exit in place of a code.
  /// The exception that ended the program or that it was handling. Its causes come before it.
  std::vector<Exception> chain;
  std::vector<Exception> members;    ///< The members of the exception groups in `chain`.
  std::vector<ProcessGroup> groups;  ///< A collective that raised counts as pending here.
  bool threads = false;  ///< True if the process now waits for threads, not only for exit hooks.
  Steps steps;

  ACCEL_FIELDS(Ending, code, exit, exit_message, chain, members, groups, threads, steps)
};

// The requests that the supervisor sends to an observer. Each is declared below its reply's struct.

/// What the process has done since its last heartbeat.
struct Heartbeat {
  std::uint64_t progress = 0;  ///< Changes with each collective, step and replay of a CUDA graph.
  bool waiting = false;        ///< True if a collective is pending.
  bool stalled = false;        ///< True if the main thread has not moved.
  bool prompting = false;      ///< True if the process waits for a person, as a debugger does.
  bool timed_out = false;      ///< True if NCCL's watchdog has given up on a collective.
  Steps steps;
  std::int64_t modules = 0;      ///< How many Python modules the process has begun to import.
  std::optional<Timing> timing;  ///< Set from a Python program's first step on.

  ACCEL_FIELDS(Heartbeat, progress, waiting, stalled, prompting, timed_out, steps, modules, timing)
};

/// The supervisor asks for a heartbeat about once a second, to find out whether the job hangs.
struct GetHeartbeat {
  static constexpr auto kType = "heartbeat";
  using Reply = Heartbeat;
};

/// The line that best says where a thread is.
struct Place {
  Frame at;             ///< The innermost frame of the user's own code.
  std::string library;  ///< The package that runs below that frame, unless it is a framework.

  ACCEL_FIELDS(Place, at, library)
};

/// What the thread that trains is doing at one moment.
struct ActivitySample {
  Activity activity = Activity::model;
  Place place;
  double seconds = 0;       ///< The time since the previous sample, for which this one stands.
  int loader_workers = -1;  ///< The workers of the DataLoader that the thread is in; else -1.

  ACCEL_FIELDS(ActivitySample, activity, place, seconds, loader_workers)
};

/// What the main thread is doing at one moment.
struct Sample {
  std::uint64_t collectives = 0;  ///< How many collectives the rank has entered, in all groups.
  std::string call;               ///< The collective that the main thread waits for, if any.
  Frame at;                       ///< The innermost frame of the user's own code.
  std::optional<ActivitySample> training;  ///< Set from the program's first step on.

  ACCEL_FIELDS(Sample, collectives, call, at, training)
};

/// The supervisor asks for a Sample up to 20 times a second, to find ranks that slow the others. A
/// C++ rank is not asked, because it writes the same figures to shared memory (contract::Board).
struct GetSample {
  static constexpr auto kType = "sample";
  using Reply = Sample;
};

/// Asks a DataLoader's worker where it is. The reply is null unless the worker is making a batch.
struct GetLoaderSample {
  static constexpr auto kType = "loader_sample";
  using Reply = Place;
};

/// Asks a process that a rank has started how many resident bytes it shares with no other.
struct GetOwnMemory {
  static constexpr auto kType = "own_memory";

  struct Reply {
    std::int64_t bytes = 0;

    ACCEL_FIELDS(Reply, bytes)
  };
};

/// The stacks of a process and the state of its collectives.
struct Snapshot {
  std::vector<Thread> threads;       ///< The main thread comes first.
  std::vector<ProcessGroup> groups;  ///< Empty if collectives are not recorded.
  /// The exception that the main thread is handling or unwinding with. Its causes come before it.
  std::vector<Exception> chain;
  bool waits_for_gpu = false;  ///< True if a rank that replays CUDA graphs waits for its GPU.

  ACCEL_FIELDS(Snapshot, threads, groups, chain, waits_for_gpu)
};

struct GetSnapshot {
  static constexpr auto kType = "snapshot";
  using Reply = Snapshot;

  /// If true, the reply need only fill in Snapshot::threads. That spares the rank the tenth of a
  /// second that it takes to read PyTorch's record of collectives.
  bool only_threads = false;

  ACCEL_FIELDS(GetSnapshot, only_threads)
};

}  // namespace accel::protocol
