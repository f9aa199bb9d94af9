#include "supervise/workers/orphans.hpp"

#include <algorithm>
#include <csignal>
#include <utility>

#include <fmt/format.h>

#include "base/log.hpp"
#include "config/secrets.hpp"
#include "supervise/job_state.hpp"
#include "supervise/saves/sleeps.hpp"

namespace accel::supervise {
namespace {

/// The orphans count as idle once none has worked for this many seconds, which spans several scans.
constexpr double kIdleTime = 0.1;

/// True if Python or PyTorch started the process to serve a rank.
bool is_helper(pid_t pid) {
  const std::string command = name_of(pid) + " " + text::join(command_of(pid), " ");
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"pt_data_worker", "torch_shm_manager",
                                              "_inductor/compile_worker",
                                              "multiprocessing.resource_tracker"},
      [&](std::string_view sign) { return text::contains(command, sign); });
}

/// Returns a text such as "pid 8812 (aws s3 cp last.pt s3://runs/7)", with secrets masked.
std::string describe(pid_t pid) {
  constexpr std::size_t kLongest = 160;
  text::Strings words = command_of(pid);
  if (words.empty()) words = {name_of(pid)};
  words.front().erase(0, words.front().rfind('/') + 1);
  const std::string command = config::masked_command(words);
  return fmt::format("pid {} ({}{})", pid, text::escaped(command.substr(0, kLongest)),
                     command.size() > kLongest ? "..." : "");
}

}  // namespace

Orphans::Orphans(asio::io_context& io, Children& children, double shutdown_timeout, int store_port,
                 Classifier classify)
    : children_(children),
      shutdown_timeout_(shutdown_timeout),
      store_port_(store_port),
      classify_(std::move(classify)),
      timer_(io) {}

bool Orphans::reap(bool ranks_run) {
  if (!deadline_) deadline_ = now() + shutdown_timeout_;
  const std::vector<pid_t> left = children_.orphans();
  std::erase_if(processes_,
                [&](const auto& entry) { return std::ranges::count(left, entry.first) == 0; });
  const bool may_wait = waiting_ && !killing_;
  if (may_wait && left.size() == processes_.size() && now() < scanned_at_ + kIdleTime / 2)
    return !left.empty();

  scanned_at_ = now();
  Connections connections(store_port_);
  for (const pid_t pid : left) scan(pid, processes_[pid], connections);
  const bool others_work = ranks_run || scanned_at_ < worked_at_ + kIdleTime;
  for (auto& [pid, process] : processes_) {
    if (process.signalled && !killing_) continue;
    const bool stays = !process.work.empty() || (process.kind == Kind::independent && others_work);
    if (!stays || !may_wait) {
      end(pid, process);
    } else if (!process.work.empty() && now() - process.found_at > kNoticeableWait &&
               !is_exiting(pid) && !std::exchange(process.announced_wait, true)) {
      log::info("waiting up to {} for {}, which the job left behind and is still {}",
                text::duration(shutdown_timeout_), describe(pid), process.work);
    }
  }
  return !left.empty();
}

void Orphans::scan(pid_t pid, Process& process, Connections& connections) {
  if (process.signalled && !killing_) return;
  if (!process.signalled) process.kind = is_helper(pid) ? Kind::part_of_job : classify_(pid);
  process.work.clear();
  if (process.kind == Kind::handles_stop && !killing_) return;
  const bool independent = process.kind == Kind::independent;
  process.activity.look(pid, independent ? Activity::Stage::finishing : Activity::Stage::training,
                        connections);
  process.work = process.activity.saving();
  if (independent && process.work.empty() && is_busy(pid, process, connections))
    process.work = "working";
  if (!process.work.empty()) worked_at_ = now();
  if (independent) worked_at_ = std::max(worked_at_, process.found_at);
}

/// True if the process or a descendant has used the CPU since the last scan, will wake from a sleep
/// within the shutdown timeout, or is talking to a server outside the job.
bool Orphans::is_busy(pid_t pid, Process& process, Connections& connections) const {
  const double cpu_seconds = usage_of_tree(pid).cpu_seconds;
  if (std::exchange(process.cpu_seconds, cpu_seconds) != cpu_seconds) return true;
  const auto is_in_use = [&](ino_t socket) {
    const Connection* connection = connections.find(socket);
    return connection && (connection->queued > 0 || connection->quiet_for < kLongestServerWait) &&
           connections.leaves_job(*connection);
  };
  return std::ranges::any_of(tree_of(pid), [&](pid_t member) {
    return !is_helper(member) && (runs_within(member, shutdown_timeout_) ||
                                  std::ranges::any_of(open_files_of(member).sockets, is_in_use));
  });
}

void Orphans::end(pid_t pid, Process& process) {
  // Warn the user of each process that is ended, except for a rank's idle helper, such as a data
  // loader worker, that exits on SIGTERM. The report already says that accel stopped the rank.
  const bool ignored_signal = process.signalled && !is_helper(pid);
  const bool tell_user =
      process.kind == Kind::independent || !process.work.empty() || ignored_signal;
  if (tell_user && !is_exiting(pid) && !std::exchange(process.announced_end, true)) {
    const std::string name = describe(pid);
    if (process.work.empty()) {
      log::warn("ending {}, which the job left behind and {}", name,
                ignored_signal ? "has not exited on SIGTERM" : "is idle");
    } else {
      log::warn(
          "ending {}, which the job left behind and is still {}; raise --shutdown_timeout to allow "
          "more time",
          name, process.work);
      cut_short_.push_back(fmt::format("{} was still {} when accel ended it", name, process.work));
    }
  }
  if (!std::exchange(process.signalled, true))
    log::debug("stopping pid {}, which a rank left behind", pid);
  ::kill(pid, killing_ ? SIGKILL : SIGTERM);
  ::kill(pid, SIGCONT);
}

bool Orphans::stop_waiting() {
  const bool waited =
      std::ranges::any_of(processes_, [](const auto& entry) { return !entry.second.signalled; });
  waiting_ = false;
  reap();
  return waited;
}

void Orphans::end_all(const std::function<void()>& then) {
  if (!reap() || now() > *deadline_ + 2 * kTimeBeforeKill) return then();
  waiting_ = now() < *deadline_;
  killing_ = now() > *deadline_ + kTimeBeforeKill;
  timer_.start(0.005, [this, then] { end_all(then); });
}

}  // namespace accel::supervise
