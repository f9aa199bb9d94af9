// What `accel top` draws. The drawing is a module of its own, since loading FTXUI would slow every
// launch.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

namespace accel::top {

struct Request {
  std::size_t width = 80;
  int rank = -1;  ///< The one whose stack and output are wanted, if any.
  bool unfolded = false;
};

struct Graph {
  std::string title;
  std::vector<double> values;  ///< The newest last.
};

struct View {
  struct Row {
    std::string text;
    int rank = 0;  ///< Its first.
    bool odd = false;
  };

  std::string heading;
  std::vector<Graph> graphs;
  std::string titles;
  std::vector<Row> rows;
  std::vector<std::string> notes;
  int rank = -1;
  std::vector<std::string> stack;  ///< Of that rank.
  std::vector<std::string> output;
  bool over = false;  ///< Whether the job has ended.
};

/// May take seconds, so it is called on a thread, and never on two at once.
using Source = std::function<View(const Request&)>;

}  // namespace accel::top

/// The module's entry point. Returns when the user quits or the job ends.
extern "C" void accel_show_top(const accel::top::Source& source, bool colour);
