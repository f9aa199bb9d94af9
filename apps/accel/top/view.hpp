// The data that `accel top` draws. The drawing code is a shared library that is loaded on demand,
// because loading FTXUI would slow down every launch.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

namespace accel::top {

struct Request {
  std::size_t width = 80;
  int rank = -1;          ///< The rank whose stack and output are wanted, or -1 for none.
  bool unfolded = false;  ///< If false, ranks in a similar state share one row.
};

struct Graph {
  std::string title;
  std::vector<double> values;  ///< In order of time, with the newest value last.
  bool fills_width = false;    ///< True if the values are to be stretched over the graph's width.
};

struct View {
  struct Row {
    std::string text;
    int rank = 0;  ///< The first of the ranks that the row stands for.
    /// True for a rank that others wait for, or that is failed, stopped or in an unknown state.
    bool highlighted = false;
  };

  std::vector<std::string> heading;
  /// Rows of graphs. A low screen shows only the first row.
  std::vector<std::vector<Graph>> graphs;
  std::string column_titles;
  std::vector<Row> rows;
  std::vector<std::string> notes;
  int rank = -1;  ///< The rank that `stack` and `output` belong to, or -1.
  std::vector<std::string> stack;
  std::vector<std::string> output;
  bool job_ended = false;
};

/// Fetches a view from the job. A call may take seconds, so it runs on a background thread. Calls
/// never overlap.
using Source = std::function<View(const Request&)>;

}  // namespace accel::top

/// The shared library's entry point. Returns when the user quits or the job ends.
extern "C" void accel_show_top(const accel::top::Source& source, bool colour);
