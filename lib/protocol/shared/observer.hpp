// What the observer in a worker tells the supervisor: Python's in lib/python/observer, or the C++
// runtime's.
//
// Each observed process connects to the abstract Unix socket that kObserver names. The supervisor
// sends a Request of one byte. The process sends lines of JSON, such as {"pulse": {...}}. Workers
// outlive launcher releases, so a missing field keeps its default and an unknown one is ignored.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace accel::protocol {

/// A longer line ends the connection.
inline constexpr std::size_t kLongestFact = 1 << 20;

enum class Request : char {
  pulse = 'p',     ///< About once a second.
  snapshot = 's',  ///< When the job is stuck.
  stacks = 't',    ///< When the user asks: a Snapshot that may be `brief`.
  sample = 'w',    ///< Up to 20 times a second. Not for a rank that posts on the Board.
  go_on = 'g',     ///< Answers an Ending, once the output from before it has been read.
};

struct Frame {
  std::string file;  ///< For native code with no source, the name of its library.
  int line = 0;
  std::string function;
  std::string code;  ///< The text of that line, if it is known.
};

/// The innermost frame comes first.
using Stack = std::vector<Frame>;

struct Thread {
  std::string name;
  Stack stack;
};

struct Collective {
  std::int64_t number = 0;  ///< Its place in its group, from 1; 0 for a send or a receive.
  std::string kind;         ///< "all_reduce"
  std::string shapes;       ///< Of its inputs: "Float[8, 10]"
  Stack stack;              ///< Where it was called.
};

/// One process group, as one of its ranks sees it.
struct ProcessGroup {
  std::string name;          ///< The same on all its ranks; empty for the default group.
  std::vector<int> members;  ///< Empty for all ranks.
  std::int64_t entered = 0;  ///< The number of the last collective that this rank has called.
  Collective pending;        ///< The oldest that has not finished; its kind is empty if all have.
  /// The last few that have. Some, such as a broadcast, can finish on one rank alone.
  std::vector<Collective> passed;
};

/// The first line on a connection.
struct Hello {
  int slot = 0;
  /// "program"; "helper" for a data loader's worker and the like; or "store" for the host of the
  /// workers' store, which ends when its connection closes.
  std::string role = "program";
};

/// The process is about to meet the other ranks, and believes this.
struct Joining {
  int rank = 0;
  int world_size = 0;
};

/// The main thread has begun to load a module, or has finished.
struct Importing {
  bool active = false;
};

struct Pulse {
  std::uint64_t progress = 0;  ///< Changes with each collective or replay of a CUDA graph.
  bool waiting = false;        ///< Whether a collective is pending.
  bool still = false;          ///< Whether the main thread has stood still since the last pulse.
  bool prompting = false;      ///< Whether it waits for a person, as a debugger does.
  bool timed_out = false;      ///< Whether NCCL's watchdog has given up on a collective.
};

/// What the main thread does at one moment.
struct Sample {
  std::uint64_t collectives = 0;  ///< Entered so far, in all groups.
  std::string call;               ///< The collective that it waits for, if any.
  Frame at;                       ///< The innermost of the user's frames.
};

struct Exception {
  std::string type;
  std::string message;  ///< Its start.
  Stack stack;
};

struct Snapshot {
  std::vector<Thread> threads;       ///< The main one comes first.
  std::vector<ProcessGroup> groups;  ///< Empty if collectives are not recorded.
  bool brief = false;                ///< Whether they were left out, to spare the rank.
  /// The exception that the main thread is handling or unwinding with, after those that led to it.
  std::vector<Exception> chain;
  bool waits_for_gpu = false;  ///< Whether a rank that replays CUDA graphs waits for its GPU.
};

/// The program has come to its end, although threads and exit hooks may keep the process alive.
struct Ending {
  int code = 0;  ///< The exit code that it is bound for; 0 if that is not known to be a failure.
  Stack exit;    ///< Where it asked to exit; empty if an exception ended it.
  /// The exception that ended it or that it was handling, after those that led to that.
  std::vector<Exception> chain;
  std::vector<Exception> members;    ///< Of the exception groups in the chain.
  std::vector<ProcessGroup> groups;  ///< A collective that raised counts as pending.
  bool threads = false;  ///< Whether it now waits for threads, and not just for exit hooks.
};

using Fact = std::variant<Hello, Joining, Pulse, Snapshot, Ending, Sample, Importing>;

/// With its newline.
std::string to_line(const Fact& fact);
/// None if it is no fact that this release knows. Its texts may hold anything.
std::optional<Fact> parse_fact(std::string_view line);

}  // namespace accel::protocol
