#include "supervise/observers/observation.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <fstream>

#include "analysis/stacks.hpp"
#include "base/process_tree.hpp"
#include "base/text.hpp"

namespace accel::supervise {
namespace {

/// An observer that is silent for this long is kept from running, as by a thread with the GIL.
constexpr double kLongSilence = 1;

std::uint64_t writes_in_tree(pid_t top, pid_t except) {
  std::uint64_t writes = top == except ? 0 : write_calls(top);
  for (const pid_t child : children_of(top)) writes += writes_in_tree(child, except);
  return writes;
}

}  // namespace

protocol::Snapshot snapshot_from_dump(std::string_view dump) {
  protocol::Snapshot snapshot{analysis::read_dump(dump)};
  if (snapshot.threads.empty() || snapshot.threads.front().stack.empty()) return snapshot;
  protocol::Frame& top = snapshot.threads.front().stack.front();
  struct stat file{};
  if (stat(top.file.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) return snapshot;
  std::ifstream source(top.file);
  std::string line;
  for (int number = 0; number < top.line && std::getline(source, line);) ++number;
  top.code = text::trim(line);
  return snapshot;
}

void Observation::request_heartbeat(Process& process) {
  if (process.asked_at || !process.link->connected()) return;
  process.asked_at = now();
  process.link->ask(protocol::GetHeartbeat{}, [this, &process](const protocol::Heartbeat& reply) {
    take_heartbeat(process, reply);
  });
}

void Observation::add(const std::shared_ptr<Observed>& link, pid_t root) {
  root_ = root;
  std::erase_if(processes_, [this](const Process& process) {
    return !process.link->connected() && &process != program_;
  });
  Process& process = processes_.emplace_back(link);
  link->on_message = [this, &process](const protocol::Envelope& message,
                                      const protocol::OnReply& reply) {
    const bool known = protocol::visit<protocol::Joining, protocol::Importing, protocol::Ending>(
        message, [&](const auto& body) { handle(process, body); });
    reply(known ? protocol::Json::object() : protocol::Json());
  };
  // A wrapper may run one program after another, and a program may execute another in its place.
  const bool vacant = !program_ || program_->link->pid == link->pid ||
                      (!program_->link->connected() && program_->link->pid != root);
  if (link->hello.role == "program" && vacant) {
    program_ = &process;
    end_.reset();
  }
}

void Observation::handle(Process& process, const protocol::Joining& joining) {
  if (!program_ || !program_->joining || !program_->link->connected()) {
    program_ = &process;
    end_.reset();
  }
  process.joining = joining;
}

void Observation::handle(Process& process, const protocol::Importing& importing) {
  process.importing = importing.active;
}

void Observation::take_heartbeat(Process& process, const protocol::Heartbeat& heartbeat) {
  if (heartbeat.progress != process.heartbeat.progress) progress_at_ = now();
  if (!heartbeat.stalled && !heartbeat.timed_out && (&process == program_ || process.joining))
    moved_at_ = now();
  if (heartbeat.timed_out && !process.heartbeat.timed_out) request_snapshot(process, {});
  if (!heartbeat.timed_out) process.at_timeout.reset();
  process.heartbeat = heartbeat;
  process.asked_at.reset();
}

void Observation::request_snapshot(Process& process, const protocol::GetSnapshot& request) {
  constexpr double kTimeout = 60;
  const auto take = [this, &process,
                     whole = !request.only_threads](const protocol::Snapshot& reply) {
    if (whole || only_threads_wanted_) process.snapshot = reply;
    if (whole && process.heartbeat.timed_out && !process.at_timeout) process.at_timeout = reply;
  };
  process.link->ask(request, take, kTimeout);
}

void Observation::handle(Process& process, const protocol::Ending& ending) {
  // A Python wrapper's error only says that the program failed, if it has just done so.
  constexpr double kJustNow = 5;
  const bool explained =
      end_ && end_->facts.code != 0 && now() - end_->process->closed_at < kJustNow;
  if (&process == program_ || (process.link->pid == root_ && !explained)) {
    end_ = {ending, process.link};
    progress_at_ = now();
    on_end_();
  }
}

void Observation::poll() {
  for (Process& process : processes_) {
    if (process.link->hello.role == "program" || process.joining) request_heartbeat(process);
  }
}

double Observation::moved_at() {
  // What a rank prints between a timeout and its abort is no progress.
  if (program_ && program_->heartbeat.timed_out) return moved_at_;
  if (!program_ || !program_->link->connected() || program_->silence() > kLongSilence) return now();
  if (program_->heartbeat.stalled && !program_->heartbeat.waiting) {
    // The work may be a child's or, unless this is known to be the training, a sibling's.
    const pid_t own = program_->link->pid;
    const std::uint64_t writes = writes_in_tree(program_->joining ? own : root_, own);
    if (std::exchange(others_writes_, writes) != writes) moved_at_ = now();
  }
  return moved_at_;
}

bool Observation::is_importing() const {
  return std::ranges::any_of(processes_, [](const Process& process) {
    return process.link->connected() && process.importing;
  });
}

bool Observation::is_prompting() const {
  return std::ranges::any_of(processes_, [](const Process& process) {
    return process.link->connected() && process.heartbeat.prompting;
  });
}

bool Observation::is_exiting() const {
  constexpr double kLongestExit = 30;
  return end_ && !end_->process->connected() && now() - end_->process->closed_at < kLongestExit &&
         process_state(end_->process->pid) != '?';
}

std::optional<pid_t> Observation::pid() const {
  return program_ && program_->link->connected() ? std::optional(program_->link->pid)
                                                 : std::nullopt;
}

void Observation::ask(const protocol::Envelope& request, double timeout, protocol::OnReply then) {
  pid() ? program_->link->channel.request(request, timeout, std::move(then)) : then(nullptr);
}

void Observation::request_sample() {
  if (!pid()) return sample_.reset();
  // Only a process that meets other ranks can keep them waiting, and needs frequent samples.
  const bool distributed = program_->joining || program_->heartbeat.progress > 0;
  if (program_->sample_pending || (!distributed && now() - sampled_at_ < 0.5)) return;
  program_->sample_pending = true;
  sampled_at_ = now();
  program_->link->ask(protocol::GetSample{},
                      [this, asked = program_](const protocol::Sample& reply) {
                        asked->sample_pending = false;
                        if (asked == program_) sample_ = reply;
                      });
}

void Observation::request_snapshots(const protocol::GetSnapshot& request) {
  only_threads_wanted_ = request.only_threads;
  for (Process& process : processes_) {
    process.snapshot.reset();
    request_heartbeat(
        process);  // Its answer shows that the observer runs, and the rest takes time.
    request_snapshot(process, request);
  }
}

bool Observation::has_snapshots() const {
  constexpr double kHopeless = 3;
  return std::ranges::all_of(processes_, [](const Process& process) {
    return process.snapshot || !process.link->connected() || process.silence() > kHopeless ||
           is_stopped(process_state(process.link->pid));
  });
}

std::optional<analysis::RankSnapshot> Observation::position_at_timeout() const {
  if (!program_ || !program_->at_timeout) return std::nullopt;
  return analysis::rank_snapshot(*program_->at_timeout);
}

analysis::RankSnapshot Observation::position() const {
  if (!program_) return {};
  analysis::RankSnapshot position =
      analysis::rank_snapshot(program_->snapshot.value_or(protocol::Snapshot{}));
  position.over = end_.has_value();
  if (program_->link->connected()) position.state = process_state(program_->link->pid);
  if (!program_->snapshot && program_->link->connected() && !is_stopped(position.state)) {
    // Only a signal could take the stack now, and a signal can crash or wake a healthy program.
    position.site = analysis::kNoAnswer;
    position.others =
        "no stack can be taken safely: the rank does not answer, as when its threads hold the GIL";
    if (sample_ && !sample_->at.file.empty())
      position.others += "\nit was last seen at " + analysis::site_of({sample_->at});
  }
  for (const Process& process : processes_) {
    if (&process == program_ || process.link->pid == root_ || !process.link->connected()) continue;
    const auto threads = process.snapshot.value_or(protocol::Snapshot{}).threads;
    analysis::add_helper(position, process.link->pid, process_state(process.link->pid),
                         threads.empty() ? protocol::Stack{} : threads.front().stack);
  }
  return position;
}

}  // namespace accel::supervise
