#include "analysis/profile/hot_lines.hpp"

#include <algorithm>
#include <functional>

namespace accel::analysis {
namespace {

/// The nanoseconds that each rank has spent on something.
using RankTimes = std::map<int, double>;

struct LineTimes {
  RankTimes ranks;
  std::map<Frame, double> callees;
};

double total_of(const RankTimes& times) {
  double total = 0;
  for (const auto& [rank, time] : times) total += time;
  return total;
}

ThreadGroup group_of(int pid, const ProcessProfile& process, const std::string& thread) {
  if (pid == 0) return thread.empty() ? ThreadGroup::main_threads : ThreadGroup::other_threads;
  return process.is_loader_worker ? ThreadGroup::loader_workers : ThreadGroup::other_processes;
}

/// True if the stack is that of a loader worker which waits for its rank to ask for a batch.
bool waits_for_work(const Stack& stack) {
  const auto loop = std::ranges::find_if(stack, is_worker_loop);
  return loop != stack.end() && loop != stack.begin() && std::prev(loop)->function == "get";
}

/// Returns the frame that says most about what a library does: the innermost one of a package such
/// as transformers, or else of torch, or else of Python itself. `callees` must not be empty.
const Frame& telling_frame(std::span<const Frame> callees) {
  return *std::ranges::min_element(callees, {}, [](const Frame& frame) {
    const std::string library = library_of(frame.file);
    return library == "Python" ? 2 : library == "torch" ? 1 : 0;
  });
}

/// Returns the frame without the folder that may differ between machines.
Frame without_folder(Frame frame) {
  frame.file = std::string(path_in_library(frame.file));
  return frame;
}

/// Adds the time of one stack to its line. An empty frame stands for the wait for work.
void add_to_lines(std::map<Frame, LineTimes>& lines, const SampledStack& sampled,
                  const RankTimes& times) {
  Stack stack;
  for (const Frame* frame : sampled) stack.push_back(*frame);
  const Frame* own = waits_for_work(stack) ? nullptr : users_frame(stack);
  LineTimes& line = lines[own ? without_folder(*own) : Frame{}];
  for (const auto& [rank, time] : times) line.ranks[rank] += time;
  if (own && own != stack.data())
    line.callees[without_folder(telling_frame({stack.data(), own}))] += total_of(times);
}

HotLine hot_line(const Frame& frame, const LineTimes& times, const RankTimes& totals) {
  const double total = total_of(totals);
  HotLine line{.frame = frame, .is_idle = frame == Frame{}, .share = total_of(times.ranks) / total};
  for (const auto& [rank, time] : times.ranks) {
    if (const double share = time / totals.at(rank); share > line.top_share) {
      line.top_rank = rank;
      line.top_share = share;
    }
  }
  for (const auto& [callee, time] : times.callees) line.callees.push_back({callee, time / total});
  std::ranges::stable_sort(line.callees, std::greater{}, &LibraryLine::share);
  return line;
}

}  // namespace

HotLines hot_lines(const Profile& profile, ThreadGroup group) {
  std::map<const SampledStack*, RankTimes> stacks;
  RankTimes totals;
  std::set<const ProcessProfile*> processes;
  for (const auto& [number, rank] : profile.ranks()) {
    for (const auto& [pid, process] : rank.processes) {
      for (const auto& [thread, spans] : process.threads) {
        if (group_of(pid, process, thread) != group) continue;
        processes.insert(&process);
        for (const StackSpan& span : spans) {
          stacks[span.stack][number] += static_cast<double>(span.end - span.begin);
          totals[number] += static_cast<double>(span.end - span.begin);
        }
      }
    }
  }
  std::map<Frame, LineTimes> lines;
  for (const auto& [stack, times] : stacks) add_to_lines(lines, *stack, times);

  HotLines hot{.processes = static_cast<int>(processes.size())};
  for (const auto& [rank, time] : totals) hot.ranks.push_back(rank);
  for (const auto& [frame, times] : lines) hot.lines.push_back(hot_line(frame, times, totals));
  std::ranges::stable_sort(hot.lines, std::greater{}, &HotLine::share);
  return hot;
}

}  // namespace accel::analysis
