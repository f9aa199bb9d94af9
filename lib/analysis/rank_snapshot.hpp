// Where a rank stands, condensed from what is known of it so that it can travel between machines.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <accel/board.hpp>

#include "protocol/shared/observer.hpp"

namespace accel::analysis {

/// A call that cannot end without other ranks.
struct Wait {
  std::string kind;  ///< "all_reduce", "init_process_group"
  std::string shapes;
  std::string site;
  std::int64_t number = 0;  ///< In its group; 0 if only a stack shows it, or for a send or receive.
  std::string group;        ///< Empty for the default group.
  std::vector<int> members;  ///< Empty for all ranks.
};

/// The kind of a Wait in which a GPU rank would find that a collective has not finished.
inline constexpr auto kDeviceSync = "a GPU sync";
/// The kind of a Wait in a collective of which there is no record.
inline constexpr auto kUnknownCollective = "a collective";
/// The site of a rank whose observer is kept from running, as by a call that holds the GIL.
inline constexpr auto kNoAnswer = "does not answer";

struct RankSnapshot {
  char state = '?';    ///< The letter that ps shows; '?' if the rank was not running.
  bool over = false;   ///< Whether its program had ended, and only threads kept it alive.
  std::string site;    ///< "train.py:41 in load"
  std::string stack;   ///< The main thread's.
  std::string others;  ///< The stacks of its other threads and helpers that are in the user's code.
  std::string handling;  ///< An exception of its own that it has yet to finish with.
  std::vector<Wait> waits;
  /// Whether it is blocked on its GPU, whose work may include collectives that leave no record.
  bool waits_for_gpu = false;
  std::vector<Wait> passed;  ///< The last few that it has finished, without their members.
  std::map<std::string, std::int64_t> entered;  ///< The last collective's number, by group.
  std::int64_t step = -1;                       ///< Optimizer updates, if the rank counts them.
  int claimed_rank = -1;                        ///< What it gave to init_process_group.
  int claimed_world_size = 0;
};

RankSnapshot rank_snapshot(const protocol::Snapshot& snapshot);
/// Adds what a C++ rank has posted on the board.
void add_progress(RankSnapshot& position, const contract::Progress& progress);
/// Adds one of its data loader's workers, or another process of multiprocessing.
void add_helper(RankSnapshot& position, int pid, char state, protocol::Stack stack);

}  // namespace accel::analysis
