#pragma once

#include <sys/types.h>

#include <vector>

namespace accel {

/// The direct children of `parent`, zombies included.
std::vector<pid_t> children_of(pid_t parent);

/// `root` and everything below it, parents first.
std::vector<pid_t> tree_of(pid_t root);

/// The state letter that ps shows: R, S, D, T, Z and so on; '?' if there is no such process.
char process_state(pid_t pid);

/// Kills and reaps every descendant of this process, which must be a subreaper.
void kill_descendants();

}  // namespace accel
