#include "render/profile_trace.hpp"

#include <algorithm>
#include <ranges>

#include <fmt/format.h>

namespace accel::render {
namespace {

using analysis::Frame;
using analysis::Nanoseconds;
using analysis::ProcessProfile;
using analysis::RankProfile;
using analysis::StackSpan;
using protocol::Json;

/// Returns the members of a JSON object as text, without the braces around them.
std::string members_of(const Json& object) {
  const std::string text = object.dump(-1, ' ', false, Json::error_handler_t::replace);
  return text.substr(1, text.size() - 2);
}

double microseconds(Nanoseconds time) { return static_cast<double>(time) / 1000; }

/// Returns the processes that a rank has started and that have samples, the oldest first.
std::vector<const ProcessProfile*> helpers_of(const RankProfile& rank) {
  std::vector<const ProcessProfile*> helpers;
  for (const auto& [pid, process] : rank.processes) {
    if (pid != 0 && !process.threads.empty()) helpers.push_back(&process);
  }
  std::ranges::stable_sort(helpers, {}, &ProcessProfile::sampled_from);
  return helpers;
}

/// Gives out the trace's own ids for processes, tracks and arrows, since those of the ranks would
/// clash between machines.
class TraceWriter {
 public:
  TraceWriter(const std::function<void(std::string_view)>& write, Nanoseconds start)
      : write_(write), start_(start), buffer_(R"({"displayTimeUnit":"ms","traceEvents":[)") {}

  void add_rank(int number, const RankProfile& rank) {
    pid_ = ++last_id_;
    zero_ = start_ + rank.clock.value();
    tracks_.clear();
    describe(pid_, "process_name", {{"name", fmt::format("rank {} ({})", number, rank.host)}});
    describe(pid_, "process_sort_index", {{"sort_index", number}});
    if (const auto own = rank.processes.find(0); own != rank.processes.end())
      add_process("Python", own->second);
    add_operators(rank);
    add_helpers(rank);
  }

  void finish() { write_(buffer_ + "\n]}\n"); }

 private:
  struct Call {
    const Frame* frame = nullptr;
    Nanoseconds begin = 0, end = 0;
  };

  void emit(int track, std::string_view members) {
    constexpr std::size_t kBytesInWrite = 1 << 20;
    fmt::format_to(std::back_inserter(buffer_), "{}\n{{{},\"pid\":{},\"tid\":{}}}",
                   std::exchange(separator_, ","), members, pid_, track);
    if (buffer_.size() >= kBytesInWrite) write_(std::exchange(buffer_, {}));
  }

  void emit_slice(int track, std::string_view members, Nanoseconds begin, Nanoseconds duration) {
    emit(track, fmt::format(R"({},"ts":{:.3f},"dur":{:.3f})", members, microseconds(begin - zero_),
                            microseconds(duration)));
  }

  void describe(int track, const char* what, const Json& args) {
    emit(track, members_of({{"ph", "M"}, {"name", what}, {"args", args}}));
  }

  /// Returns the id of the current rank's track with this name, and adds the track if it is new.
  int track_named(const std::string& name) {
    const auto [found, is_new] = tracks_.try_emplace(name, last_id_ + 1);
    if (is_new) {
      describe(++last_id_, "thread_name", {{"name", name}});
      describe(last_id_, "thread_sort_index", {{"sort_index", last_id_}});
    }
    return found->second;
  }

  void add_process(const std::string& name, const ProcessProfile& process) {
    for (const auto& [thread, spans] : process.threads) {
      const int track = track_named(thread.empty() ? name : fmt::format("{}, {}", name, thread));
      for (const auto& [frame, begin, end] : calls_in(spans))
        emit_slice(track, members_of_frame(*frame), begin, end - begin);
    }
  }

  /// Joins the frames that consecutive samples share into calls. A caller precedes its callees.
  static std::vector<Call> calls_in(const std::vector<StackSpan>& spans) {
    std::vector<Call> calls;
    std::vector<std::size_t> open;  // The previous sample's calls, the outermost first.
    for (const StackSpan& span : spans) {
      for (std::size_t depth = 0; const Frame* frame : *span.stack | std::views::reverse) {
        const bool goes_on = depth < open.size() && calls[open[depth]].frame == frame &&
                             calls[open[depth]].end == span.begin;
        if (!goes_on) {
          open.resize(depth);
          open.push_back(calls.size());
          calls.push_back({frame, span.begin});
        }
        calls[open[depth++]].end = span.end;
      }
    }
    return calls;
  }

  const std::string& members_of_frame(const Frame& frame) {
    std::string& members = frames_[&frame];
    if (!members.empty()) return members;
    const std::string name = fmt::format("{} ({}:{})", frame.function,
                                         analysis::path_in_library(frame.file), frame.line);
    Json event{{"ph", "X"}, {"cat", "python"}, {"name", name}};
    if (!frame.code.empty()) event["args"] = {{"file", frame.file}, {"code", frame.code}};
    return members = members_of(event);
  }

  // A loader starts new workers in each epoch, so a process takes over the track of one that ended.
  void add_helpers(const RankProfile& rank) {
    std::map<std::string, Nanoseconds> used_until;
    for (const ProcessProfile* helper : helpers_of(rank)) {
      const char* kind = helper->is_loader_worker ? "loader worker" : "child process";
      std::string name;
      for (int number = 0; name.empty() || used_until[name] > helper->sampled_from; ++number)
        name = fmt::format("{} {}", kind, number);
      used_until[name] = helper->sampled_until;
      add_process(name, *helper);
    }
  }

  void add_operators(const RankProfile& rank) {
    std::vector<std::pair<int, std::string>> kinds;  // The track and the members of each kind.
    for (const protocol::EventKind& kind : rank.kinds) {
      Json event{{"ph", kind.phase}, {"cat", kind.category}, {"name", kind.name}};
      if (kind.args.is_object() && !kind.args.empty()) event["args"] = kind.args;
      if (kind.phase == "f") event["bp"] = "e";  // The arrow ends at the slice around its time.
      kinds.emplace_back(track_named(kind.track), members_of(event));
    }
    std::map<std::pair<std::string_view, std::int64_t>, std::int64_t> arrows;
    for (const auto& [index, time, value] : rank.events) {
      const auto& [track, members] = kinds[index];
      if (rank.kinds[index].phase == "X") {
        emit_slice(track, members, time, value);
        continue;
      }
      std::int64_t& id = arrows[{rank.kinds[index].category, value}];
      if (id == 0) id = ++last_arrow_;
      emit(track,
           fmt::format(R"({},"ts":{:.3f},"id":{})", members, microseconds(time - zero_), id));
    }
  }

  const std::function<void(std::string_view)>& write_;
  Nanoseconds start_;  ///< The trace's time 0, on the command's clock.
  std::string buffer_;
  const char* separator_ = "";
  int last_id_ = 0;  ///< Processes and tracks share their ids, as on Linux.
  std::int64_t last_arrow_ = 0;
  std::map<const Frame*, std::string> frames_;

  // These concern the rank that is being added.
  int pid_ = 0;
  Nanoseconds zero_ = 0;  ///< The trace's time 0, on the rank's clock.
  std::map<std::string, int> tracks_;
};

}  // namespace

void write_trace(const analysis::Profile& profile,
                 const std::function<void(std::string_view)>& write) {
  TraceWriter writer(write, profile.period().first);
  for (const auto& [number, rank] : profile.ranks()) writer.add_rank(number, rank);
  writer.finish();
}

}  // namespace accel::render
