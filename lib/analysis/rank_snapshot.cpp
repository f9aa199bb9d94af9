#include "analysis/rank_snapshot.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "analysis/rank_error.hpp"
#include "analysis/stacks.hpp"
#include "base/process_tree.hpp"
#include "base/text.hpp"

namespace accel::analysis {
namespace {

using protocol::Stack;

std::string short_text(std::string_view text) {
  constexpr std::size_t kLongest = 160;
  return text::replace_all(text::printable(text.substr(0, kLongest)), "\n", " ");
}

/// The function of torch.distributed that the stack is in; empty if there is none.
std::string distributed_call(const Stack& stack) {
  std::string call;
  for (const protocol::Frame& frame : stack) {
    if (library_of(frame.file).empty() || text::contains(frame.file, "importlib")) break;
    const bool c10d = frame.file.ends_with("torch/distributed/distributed_c10d.py");
    if (c10d || (call.empty() && frame.file.ends_with("torch/distributed/rendezvous.py"))) {
      call = frame.function;
    }
  }
  return call;
}

/// What a rank whose collectives are not recorded seems to wait in.
std::string unrecorded_call(const Stack& stack) {
  if (stack.empty()) return "";
  const protocol::Frame& top = stack.front();
  if (top.function == "_engine_run_backward") return "backward";
  if (text::contains(top.file, "torch/distributed/") ||
      text::contains(top.file, "torch/nn/parallel/")) {
    return top.function;
  }
  // torch.save copies each tensor from the GPU there.
  if (top.file.ends_with("torch/storage.py") && top.function == "cpu") return kDeviceSync;
  for (const char* sync : {".item()", ".cpu()", ".tolist()", "synchronize("}) {
    if (text::contains(top.code, sync)) return kDeviceSync;
  }
  return "";
}

bool has_users_code(const Stack& stack) {
  return std::ranges::any_of(stack,
                             [](const auto& frame) { return library_of(frame.file).empty(); });
}

void add_other(RankSnapshot& position, const std::string& title, const Stack& stack) {
  constexpr std::size_t kEnough = 2000;
  if (position.others.size() > kEnough) return;
  if (!position.others.empty()) position.others += "\n";
  position.others += title;
  if (!stack.empty()) position.others += ":\n  " + text::replace_all(fold(stack), "\n", "\n  ");
}

}  // namespace

RankSnapshot rank_snapshot(const protocol::Snapshot& snapshot) {
  RankSnapshot position;
  const Stack main = snapshot.threads.empty() ? Stack{} : snapshot.threads.front().stack;
  position.site = site_of(main);
  position.stack = fold(main);
  position.waits_for_gpu = snapshot.waits_for_gpu;
  if (!snapshot.chain.empty()) {
    const RankError words = rank_error(protocol::Ending{.chain = snapshot.chain});
    if (words.trouble == Trouble::own) position.handling = words.text;
  }
  for (std::size_t i = 1; i < snapshot.threads.size(); ++i) {
    const protocol::Thread& thread = snapshot.threads[i];
    if (!has_users_code(thread.stack)) continue;
    add_other(position,
              thread.name.empty() ? "another thread" : "thread " + short_text(thread.name),
              thread.stack);
  }

  for (const protocol::ProcessGroup& group : snapshot.groups) {
    const std::string name = short_text(group.name);
    position.entered[name] = group.entered;
    for (const protocol::Collective& done : group.passed) {
      constexpr std::size_t kMostPassed = 8;
      if (position.passed.size() == kMostPassed) break;
      position.passed.push_back(
          {short_text(done.kind), short_text(done.shapes), site_of(done.stack), done.number, name});
    }
    const protocol::Collective& pending = group.pending;
    if (pending.kind.empty()) continue;
    // On a GPU, gradients are reduced from a thread that runs no Python.
    position.waits.push_back({short_text(pending.kind), short_text(pending.shapes),
                              pending.stack.empty() ? position.site : site_of(pending.stack),
                              pending.number, name, group.members});
  }
  if (!position.waits.empty()) return position;
  std::string call = distributed_call(main);
  if (call.empty() && snapshot.groups.empty()) call = unrecorded_call(main);
  if (!call.empty()) position.waits.push_back({.kind = short_text(call), .site = position.site});
  return position;
}

void add_progress(RankSnapshot& position, const contract::Progress& progress) {
  if (progress.beats == 0) return;
  position.step = static_cast<std::int64_t>(progress.step);
  if (!position.entered.empty()) return;
  const std::int64_t number = position.entered[""] =
      static_cast<std::int64_t>(progress.collectives);
  if (progress.collective.empty()) return;
  position.waits = {
      {.kind = short_text(progress.collective), .site = position.site, .number = number}};
}

void add_helper(RankSnapshot& position, int pid, char state, Stack stack) {
  // A forked process still has its parent's frames below these.
  stack.erase(std::ranges::find(stack, "_bootstrap", &protocol::Frame::function), stack.end());
  const auto loop = std::ranges::find(stack, "_worker_loop", &protocol::Frame::function);
  const bool fetches = std::ranges::count(stack, "fetch", &protocol::Frame::function) > 0;
  const std::string name =
      fmt::format("{} (pid {})", loop != stack.end() ? "DataLoader worker" : "child process", pid);
  if (is_stopped(state)) {
    add_other(position, name + " is stopped", {});
  } else if (fetches || has_users_code(stack)) {
    add_other(position, name, stack);
  }
}

}  // namespace accel::analysis
