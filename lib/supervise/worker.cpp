#include "supervise/worker.hpp"

#include <unistd.h>

#include <csignal>

#include "base/children.hpp"

namespace accel::supervise {
namespace {

constexpr std::size_t kTailSize = 32 << 10;

}  // namespace

Worker::Worker(const Stage& stage, int attempt, int slot, const plan::RankPlan& plan)
    : stage_(stage),
      outcome_{.rank = plan.rank, .device = plan.device},
      error_file_(lookup(plan.variables, contract::kErrorFile).value_or("")),
      out_(stage.io, relay_options(attempt, slot, plan, false)),
      err_(stage.io, relay_options(attempt, slot, plan, true)) {}

Relay::Options Worker::relay_options(int attempt, int slot, const plan::RankPlan& plan,
                                     bool is_stderr) {
  const plan::OutputSpec& output = stage_.job.output;
  const plan::Route route = (is_stderr ? output.stderr_routes : output.stdout_routes)[slot];
  Console& console = is_stderr ? stage_.consoles.err() : stage_.consoles.out();
  Logs::Sink log = stage_.logs.open(attempt, slot, plan, is_stderr ? "stderr" : "stdout");
  return {.console = route.show ? &console : nullptr,
          .prefix = route.prefix ? plan.prefix : "",
          .process = slot,
          .hold_crash_dump = is_stderr,
          .on_output = [this, is_stderr, log = std::move(log)](std::string_view bytes) {
            last_output_ = now();
            if (log) log(bytes);
            if (!is_stderr) return;
            stderr_tail_ += bytes;
            if (stderr_tail_.size() > 2 * kTailSize) {
              stderr_tail_.erase(0, stderr_tail_.size() - kTailSize);
            }
          }};
}

void Worker::start(const plan::RankPlan& plan, Environment environment,
                   std::function<void()> on_exit) {
  for (const auto& [name, value] : plan.variables) environment[name] = value;
  if (!error_file_.empty()) unlink(error_file_.c_str());  // An earlier attempt's.
  // The supervisor's session has no controlling terminal, so this rank can read the user's terminal
  // without being in its foreground group.
  const int input = stage_.job.output.stdin_rank == plan.rank ? STDIN_FILENO : -1;
  const Fd out = out_.open();
  const Fd err = err_.open();
  outcome_.pid = stage_.children.start(
      {plan.argv, std::move(environment), {input, out.get(), err.get()}, plan.cpus},
      [this, on_exit = std::move(on_exit)](ExitStatus status) {
        running_ = false;
        outcome_.status = status;
        out_.drain();
        err_.drain();
        if (status.signal == 0 && !outcome_.signalled) err_.release_crash_dump();
        if (!status.ok()) hear_last_words();
        on_exit();
      });
  running_ = true;
}

void Worker::signal(int signal, bool group) {
  if (!running_) return;
  // A program may have left the group that it was started in.
  if (!group || kill(-pid(), signal) != 0) kill(pid(), signal);
}

void Worker::stop(int number, bool group) {
  if (!running_) return;
  outcome_.signalled = true;
  signal(number, group);
  signal(SIGCONT, /*group=*/true);
}

void Worker::window_resized() {
  out_.copy_window_size();
  err_.copy_window_size();
  signal(SIGWINCH, /*group=*/true);
}

void Worker::hear_last_words() {
  const auto json = error_file_.empty() ? std::nullopt : read_file(error_file_);
  const auto record = json ? contract::parse_error_record(*json) : std::nullopt;
  outcome_.words = diagnose::last_words(stderr_tail_, record);
  if (!record || !record->rank) return;
  // This process ran several ranks as its children, and names the one that failed.
  outcome_.rank = *record->rank;
  outcome_.pid = record->pid.value_or(outcome_.pid);
  const ExitStatus child{record->exit_code.value_or(0), record->signal.value_or(0)};
  if (!child.ok()) outcome_.status = child;
}

}  // namespace accel::supervise
