// Finds the lines of code at which a profile's samples spent the most time.
#pragma once

#include <vector>

#include "analysis/profile/profile.hpp"

namespace accel::analysis {

/// The threads whose time is added up in one table.
enum class ThreadGroup { main_threads, other_threads, loader_workers, other_processes };

/// A line inside a library, and its share of the whole group's time.
struct LibraryLine {
  Frame frame;  ///< The file is given as `path_in_library` gives it.
  double share = 0;
};

struct HotLine {
  /// The innermost line of the user's own code. The file is given without its folder.
  Frame frame;
  bool is_idle = false;  ///< True for the time in which loader workers wait for work, not a line.
  double share = 0;      ///< The line's share of the group's time, from 0 to 1.
  int top_rank = 0;      ///< The rank that spends the largest share of its own time at the line.
  double top_share = 0;
  std::vector<LibraryLine> callees;  ///< Where the line's time goes in libraries, the most first.
};

struct HotLines {
  std::vector<int> ranks;      ///< The ranks that have samples in the group.
  int processes = 0;           ///< How many processes have samples in the group.
  std::vector<HotLine> lines;  ///< The hottest line comes first.
};

HotLines hot_lines(const Profile& profile, ThreadGroup group);

}  // namespace accel::analysis
