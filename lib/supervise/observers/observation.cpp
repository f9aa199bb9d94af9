#include "supervise/observers/observation.hpp"

#include <algorithm>
#include <utility>

#include "analysis/checks/evidence.hpp"
#include "base/process_tree.hpp"
#include "supervise/observers/resource_use.hpp"

namespace accel::supervise {
namespace {

/// Returns the write calls of `top` and its descendants, leaving out the process `except`.
std::uint64_t writes_in_tree(pid_t top, pid_t except) {
  std::uint64_t writes = top == except ? 0 : write_calls(top);
  for (const pid_t child : children_of(top)) writes += writes_in_tree(child, except);
  return writes;
}

}  // namespace

void Observation::request_heartbeat(Process& process) {
  if (process.asked_at || !process.link->connected()) return;
  process.asked_at = now();
  process.link->ask(protocol::GetHeartbeat{}, [this, &process](const protocol::Heartbeat& reply) {
    take_heartbeat(process, reply);
  });
}

void Observation::add(const std::shared_ptr<ObserverConnection>& connection, pid_t root) {
  root_ = root;
  std::erase_if(processes_, [this](const Process& process) {
    return !process.link->connected() && &process != program_;
  });
  Process& process = processes_.emplace_back(connection);
  connection->on_message = [this, &process](const protocol::Envelope& message,
                                            const protocol::OnReply& reply) {
    const bool known = protocol::visit<protocol::Joining, protocol::Importing, protocol::Ending>(
        message, [&](const auto& body) { handle(process, body); });
    if (known) return reply(protocol::Json::object());
    // The process that trains is the rank's program, even if it never joins a process group.
    if (message.type == protocol::TrainingBegins::kType && program_ != &process) {
      program_ = &process;
      end_.reset();
    }
    if (const auto phase = protocol::unwrap<protocol::TrainingPhase>(message))
      take_steps(process, phase->steps);
    on_other_message(message, reply);
  };
  // A new process may take over as the rank's main program (`program_`): a wrapper script may run
  // one program after another, and a program may exec another in its place.
  const bool vacant = !program_ || program_->link->pid == connection->pid ||
                      (!program_->link->connected() && program_->link->pid != root);
  if (connection->hello.role == "program" && vacant) {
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

void Observation::take_steps(const Process& process, const protocol::Steps& steps) {
  if (&process == program_ && steps.step >= 0) steps_ = steps;
}

void Observation::take_heartbeat(Process& process, const protocol::Heartbeat& heartbeat) {
  take_steps(process, heartbeat.steps);
  if (heartbeat.prompting || process.heartbeat.prompting) time_meter.skip();
  if (&process == program_ && heartbeat.timing)
    time_meter.add(*heartbeat.timing, heartbeat.steps.done);
  new_heartbeats_.push_back(
      {now(), heartbeat, process.heartbeat.progress, &process == program_ || process.joining});
  // Ask for the stacks as soon as NCCL reports a timeout, because torch aborts the process soon
  // afterwards.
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
  // If the program has just failed, the error of a Python wrapper around it adds nothing.
  constexpr double kJustNow = 5;
  take_steps(process, ending.steps);
  const bool explained =
      end_ && end_->ending.code != 0 && now() - end_->process->closed_at < kJustNow;
  if (&process == program_ || (process.link->pid == root_ && !explained)) {
    end_ = {ending, process.link};
    ended_at_ = now();
    on_end_();
  }
}

void Observation::request_heartbeats() {
  for (Process& process : processes_) {
    if (process.link->hello.role == "program" || process.joining) request_heartbeat(process);
    if (&process != program_ && process.is_helper()) request_own_memory(process);
  }
}

void Observation::request_own_memory(Process& process) {
  if (!process.link->connected() || std::exchange(process.memory_pending, true)) return;
  process.link->ask(protocol::GetOwnMemory{}, [&process](const auto& reply) {
    process.memory_pending = false;
    process.own_memory = std::max<std::int64_t>(analysis::bounded(reply.bytes), 0);
  });
}

std::int64_t Observation::helper_memory() const {
  std::int64_t bytes = 0;
  for (const Process& process : processes_) {
    if (&process != program_ && process.link->connected()) bytes += process.own_memory;
  }
  return bytes;
}

analysis::RankActivity Observation::take_activity() {
  analysis::RankActivity activity{.heartbeats = std::exchange(new_heartbeats_, {}),
                                  .ended_at = ended_at_,
                                  .importing = is_importing()};
  activity.prompting = std::ranges::any_of(processes_, [](const Process& process) {
    return process.link->connected() && process.heartbeat.prompting;
  });
  if (end_ && !end_->process->connected() && process_state(end_->process->pid) != '?')
    activity.exiting_for = now() - end_->process->closed_at;
  for (const Process& process : processes_) {
    if (!process.link->connected() || !process.importing) continue;
    if (!activity.use) activity.use.emplace();
    add_resource_use(*activity.use, process.link->pid, process.link->hello.thread);
  }
  if (!program_) return activity;
  activity.connected = program_->link->connected();
  activity.latest = program_->heartbeat;
  activity.silence = program_->silence();
  if (activity.connected && activity.latest.stalled && !activity.latest.waiting) {
    // While the main thread stands still, count the writes of its subprocesses as a sign of work. A
    // program that has not called init_process_group may be a mere logger, so then the writes of
    // all the rank's other processes count.
    const pid_t own = program_->link->pid;
    activity.writes_by_others = writes_in_tree(program_->joining ? own : root_, own);
  }
  return activity;
}

bool Observation::is_importing() const {
  return std::ranges::any_of(processes_, [](const Process& process) {
    return process.link->connected() && process.importing;
  });
}

std::optional<pid_t> Observation::pid() const {
  return program_ && program_->link->connected() ? std::optional(program_->link->pid)
                                                 : std::nullopt;
}

void Observation::ask(const protocol::Envelope& request, double timeout, protocol::OnReply then) {
  pid() ? program_->link->channel.request(request, timeout, std::move(then)) : then(nullptr);
}

std::vector<std::shared_ptr<ObserverConnection>> Observation::helpers() const {
  std::vector<std::shared_ptr<ObserverConnection>> found;
  for (const Process& process : processes_) {
    if (&process != program_ && process.link->connected() && process.is_helper())
      found.push_back(process.link);
  }
  return found;
}

void Observation::request_sample() {
  if (!pid()) return sample_.reset();
  // Only a process that works with other ranks can keep them waiting, so only such a process needs
  // frequent samples.
  const bool distributed = program_->joining || program_->heartbeat.progress > 0;
  if (program_->sample_pending || (!distributed && now() - sampled_at_ < 0.5)) return;
  program_->sample_pending = true;
  sampled_at_ = now();
  program_->link->ask(protocol::GetSample{},
                      [this, asked = program_](const protocol::Sample& reply) {
                        asked->sample_pending = false;
                        if (asked == program_) take_sample(reply);
                      });
}

void Observation::take_sample(const protocol::Sample& sample) {
  sample_ = sample;
  if (!sample.training) return;
  time_meter.add(*sample.training);
  if (sample.training->loader_workers <= 0) return;
  // The rank waits for its loader's workers, so ask those, in turn, what takes them so long.
  const auto workers = helpers();
  if (workers.empty()) return;
  constexpr double kTimeout = 5;
  workers[worker_samples_++ % workers.size()]->ask(
      protocol::GetLoaderSample{},
      [this, seconds = sample.training->seconds](const protocol::Place& place) {
        time_meter.add_from_worker(place, seconds);
      },
      kTimeout);
}

void Observation::request_snapshots(const protocol::GetSnapshot& request) {
  only_threads_wanted_ = request.only_threads;
  for (Process& process : processes_) {
    process.snapshot.reset();
    // Collecting stacks can take seconds, so also ask for a heartbeat, which is quick.
    // `has_snapshots` stops waiting for a process that does not answer even that.
    request_heartbeat(process);
    request_snapshot(process, request);
  }
}

bool Observation::has_snapshots() const {
  constexpr double kLongestSilence = 3;
  return std::ranges::all_of(processes_, [](const Process& process) {
    return process.snapshot || !process.link->connected() || process.silence() > kLongestSilence ||
           is_stopped(process_state(process.link->pid));
  });
}

analysis::Capture Observation::capture() const {
  analysis::Capture capture{
      .time = now(), .program_ended = end_.has_value(), .last_sample = sample_};
  for (const Process& process : processes_) {
    const pid_t pid = process.link->pid;
    const bool connected = process.link->connected();
    if (&process == program_) {
      capture.program = {pid, connected ? process_state(pid) : analysis::kNotRunning,
                         process.snapshot};
    } else if (connected && pid != root_) {
      capture.children.push_back({pid, process_state(pid), process.snapshot});
    }
  }
  return capture;
}

}  // namespace accel::supervise
