// The messages between pdb's prompts in the ranks and the viewers that show them to the user. A
// viewer is the terminal of `accel launch`, or an `accel debug`.
//
// Whoever can type at a prompt can run code in the job. So these messages travel only through Unix
// sockets that check the user, and through ssh. The one exception is JobIsDebugged.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "protocol/shared/envelope.hpp"

namespace accel::protocol {

/// A terminal's bytes. They are sent as numbers, because they need not be UTF-8, and because the
/// escape sequences of line editing must survive the filter that makes a message's texts printable.
using TerminalBytes = std::vector<std::uint8_t>;

// From a prompt to all viewers.

/// Sent whenever a prompt changes. A prompt lasts from a process's stop until it continues.
struct PromptState {
  static constexpr auto kType = "prompt_state";

  enum class Phase {
    waiting,   ///< pdb waits for a command, or is running one.
    stepping,  ///< The program runs until pdb stops it again, as after `next`.
    ended,
  };

  std::string id;
  int rank = 0;
  std::string location;  ///< Such as "train.py:41 in main".
  Phase phase = Phase::waiting;
  bool was_requested = false;    ///< True if `accel debug` has stopped the rank.
  int lines_wanted = 0;          ///< How many lines of input the process has asked for so far.
  int lines_given = 0;           ///< How many of those it has been given.
  bool in_collective = false;    ///< True while a step waits for other ranks.
  std::string viewer;            ///< The viewer that may type here; empty if there is none.
  bool is_attached = false;      ///< True if that viewer is an `accel debug`.
  bool has_breakpoints = false;  ///< True if breakpoints from pdb's `break` command remain.
  bool is_released = false;      ///< True once the prompt takes no more commands.
  bool job_stops = false;        ///< True if that is because the job is stopping.

  ACCEL_FIELDS(PromptState, id, rank, location, phase, was_requested, lines_wanted, lines_given,
               in_collective, viewer, is_attached, has_breakpoints, is_released, job_stops)
};

struct PromptOutput {
  static constexpr auto kType = "prompt_output";

  std::string prompt;
  std::string viewer;
  TerminalBytes bytes;

  ACCEL_FIELDS(PromptOutput, prompt, viewer, bytes)
};

/// The rank that `viewer` asked to stop, or that it has let run to a breakpoint, has exited.
struct RankIsGone {
  static constexpr auto kType = "rank_is_gone";

  std::string viewer;
  int rank = 0;

  ACCEL_FIELDS(RankIsGone, viewer, rank)
};

// From a viewer to the prompts.

struct PromptCommand {
  static constexpr auto kType = "prompt_command";

  enum class Kind {
    take,       ///< Makes the sender the prompt's viewer, and shows it the output since the stop.
    type,       ///< Enters `keys`, which hold at most one line.
    interrupt,  ///< Ctrl-C.
    leave,      ///< Gives up all the sender's prompts. Those of an `accel debug` then continue.
  };

  Kind kind = Kind::take;
  std::string viewer;
  std::string prompt;
  TerminalBytes keys;
  bool attaches = false;     ///< True if the sender is an `accel debug`.
  bool is_terminal = false;  ///< True if the sender reads from a terminal, whose size follows.
  int rows = 0;
  int columns = 0;

  ACCEL_FIELDS(PromptCommand, kind, viewer, prompt, keys, attaches, is_terminal, rows, columns)
};

/// The first message from `accel debug` to a launcher.
struct AttachViewer {
  static constexpr auto kType = "attach_viewer";

  struct Reply {
    bool reaches_all_hosts = false;  ///< True for the accel that has started the others with ssh.
    std::vector<PromptState> prompts;

    ACCEL_FIELDS(Reply, reaches_all_hosts, prompts)
  };

  std::string viewer;

  ACCEL_FIELDS(AttachViewer, viewer)
};

/// Asks for a running rank to stop at its next step. The reply is null if the rank is elsewhere.
struct StopRank {
  static constexpr auto kType = "stop_rank";

  struct Reply {
    std::string refusal;  ///< Why the rank cannot be stopped; empty if it will be.

    ACCEL_FIELDS(Reply, refusal)
  };

  std::string viewer;
  int rank = 0;

  ACCEL_FIELDS(StopRank, viewer, rank)
};

// From one launcher to all, through the store.

/// Repeated for as long as one of the sender's ranks is being debugged, so that all machines pause
/// the timeouts of their collectives. It can end the job, as Stop can, but runs no code in it.
struct JobIsDebugged {
  static constexpr auto kType = "job_is_debugged";
  struct Reply {};

  int quit_in_rank = -1;  ///< The rank in which the user has quit the debugger, if there is one.
  bool saves = false;     ///< True if the training is to be saved before that ends the job.

  ACCEL_FIELDS(JobIsDebugged, quit_in_rank, saves)
};

}  // namespace accel::protocol
