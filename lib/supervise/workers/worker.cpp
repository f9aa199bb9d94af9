#include "supervise/workers/worker.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include <fmt/format.h>

#include "analysis/progress.hpp"
#include "base/log.hpp"
#include "base/process_tree.hpp"
#include "render/evidence.hpp"

namespace accel::supervise {
namespace {

/// After an exception, accel waits this long before it stops the job, so that other ranks with the
/// same bug get to raise it too.
constexpr double kTimeForOthersToRaise = 0.25;
/// After a program has failed, threads that are not saving may keep its process alive this long.
constexpr double kTimeToExit = 5;
/// After a program has failed, its exit hooks (atexit) may run for this many seconds. They get
/// longer than threads, because they seldom wait for ever.
constexpr double kTimeForHooks = 15;

/// Reads `path` only if it is a regular file: a rank may have put a FIFO there, which would block.
std::optional<std::string> read_regular_file(const std::string& path) {
  const Fd file(open(path.c_str(), O_PATH | O_CLOEXEC));
  struct stat kind{};
  if (!file || fstat(file.get(), &kind) != 0 || !S_ISREG(kind.st_mode)) return std::nullopt;
  return read_file(fmt::format("/proc/self/fd/{}", file.get()));
}

/// Returns the first `count` lines of a regular file; none if it has fewer.
text::Strings read_lines(const std::string& path, int count) {
  struct stat file{};
  if (stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) return {};
  std::ifstream source(path);
  text::Strings lines;
  for (std::string line; std::ssize(lines) < count && std::getline(source, line);)
    lines.push_back(line);
  return std::ssize(lines) == count ? lines : text::Strings{};
}

/// Returns the main thread's stack in a crash dump, with the source of its innermost frame and of
/// the user's own frames. It is empty if the output holds no dump.
analysis::Stack read_dumped_stack(const analysis::Output& output) {
  const auto threads = analysis::dumped_threads(output);
  if (!threads || threads->empty()) return {};
  analysis::Stack stack = threads->front().stack;
  for (protocol::Frame& frame : stack) {
    if (&frame == &stack.front() || analysis::library_of(frame.file).empty())
      analysis::add_source(frame, read_lines(frame.file, frame.line));
  }
  return stack;
}

}  // namespace

Worker::Worker(const Context& context, Logs& logs, const plan::Membership& membership,
               const plan::RankPlan& plan, double grace)
    : Child(context, stream(this, context.consoles.out(), plan, logs, membership.attempt, false),
            stream(this, context.consoles.err(), plan, logs, membership.attempt, true)),
      process{.rank = plan.rank, .device = plan.device},
      observation([this] { program_ended(); }),
      error_file_(lookup(plan.variables, contract::kErrorFile).value_or("")),
      grace_(grace),
      shutdown_timeout_(context.shutdown_timeout),
      store_port_(membership.master_port),
      timer_(context.io) {}

Relay::Options Worker::stream(Worker* self, Console& console, const plan::RankPlan& plan,
                              Logs& logs, int attempt, bool is_stderr) {
  Logs::Sink log = logs.open(attempt, plan, is_stderr);
  const plan::Route route = is_stderr ? plan.err : plan.out;
  return {.console = route.show ? &console : nullptr,
          .prefix = route.prefix ? plan.prefix : "",
          .process = plan.rank,
          .hold_crash_dump = is_stderr,
          .must_wait = log ? std::function([&logs] { return logs.is_behind(); }) : nullptr,
          .filter = [self, is_stderr, log = std::move(log)](std::string_view bytes,
                                                            const Relay::Sink& show) {
            if (!is_stderr || !analysis::is_watchdog_output(bytes)) self->output_at_ = now();
            self->tail_.add(is_stderr, bytes, (is_stderr ? self->out : self->err).has_unread());
            show(bytes);
            if (log) log(bytes);
          }};
}

void Worker::run(Command command, int input, const Spawner& spawner,
                 std::function<void()> on_failure, std::function<void()> on_exit) {
  if (!error_file_.empty()) unlink(error_file_.c_str());  // An earlier attempt may have left it.
  on_failure_ = std::move(on_failure);
  auto ended = [this, on_exit = std::move(on_exit)](ExitStatus status) {
    exited(status);
    on_exit();
  };
  start(std::move(command), input, std::move(ended), spawner);
  process.pid = pid();
  process.has_input = input >= 0;
  sample_writes();
}

void Worker::program_ended() {
  out.drain();
  err.drain();
  output_at_end_ = tail_.chunks();
  const auto& [ending, program] = *observation.end();
  ended_late_ = process.signalled || !running();
  if (ending.code == 0 || ended_late_) return;
  log::debug("the program of rank {} has failed", process.rank);
  // If the program runs under a wrapper, such as a shell script, the rank does not count as failed
  // yet: the wrapper may go on after the program exits.
  const bool certain = program->pid == pid();
  if (certain) failed_at_ = now();
  const auto wait_for_exit = [this, time = ending.threads ? kTimeToExit : kTimeForHooks] {
    timer_.start(kNoticeableWait,
                 [this, deadline = now() + time + grace_] { await_exit(deadline); });
  };
  // Report the failure early only for an ordinary exception. A call of exit, or a
  // KeyboardInterrupt, may be the program's answer to a stop signal that has yet to reach accel.
  if (!certain || !ending.exit.empty() || ending.code != 1) return wait_for_exit();
  timer_.start(kTimeForOthersToRaise, [this, wait_for_exit] {
    wait_for_exit();
    if (!process.signalled) on_failure_();
  });
}

/// Polls a rank whose program has failed, and ends it after `deadline` unless it is saving.
void Worker::await_exit(double deadline) {
  const auto& end = observation.end();
  if (!end || end->ending.code == 0 || process.signalled) return;
  const char state = process_state(end->process->pid);
  if (end->process->pid != pid() && (state == '?' || state == 'Z')) return;
  // An exit hook may open a post-mortem debugger.
  if (!breakpoints.empty()) deadline = std::max(deadline, now() + kTimeToExit);
  Connections current = connections();
  const bool saves = !look_for_save(current).empty();
  const bool overdue = now() >= deadline;
  if (overdue && !failed_at_) failed_at_ = now();
  if (failed_at_ && (overdue || end->ending.threads)) announce_wait();
  if (saves || !overdue) {
    timer_.start(kScanInterval, [=, this] { await_exit(deadline); });
  } else {
    log::debug("rank {} has failed but does not exit; stopping it", process.rank);
    process.lingered = true;
    signal(SIGTERM, /*group=*/true);
  }
  // Reporting the failure starts the shutdown timeout, which ends a save that takes too long.
  if (overdue && !std::exchange(exit_overdue_, true)) on_failure_();
}

void Worker::exited(ExitStatus status) {
  timer_.cancel();
  exited_at_ = now();
  if (failed_at_ && !process.signalled && observation.end()) {
    // The program's own exit code counts, even if SIGTERM ended the process or it exited with 0.
    process.lingered |= status.signal == SIGTERM;
    if (process.lingered || status.ok()) status = {.code = observation.end()->ending.code};
  }
  process.status = status;
  if (status.signal == 0 && !process.signalled) err.release_crash_dump();
  if (!status.ok() && !process.signalled) on_failure_();
}

void Worker::take_exit_of_program() {
  const auto& end = observation.end();
  if (!ended_late_ || !end || end->process->pid == pid() || end->ending.code == 0) return;
  process.status = {.code = end->ending.code};
  process.stop_requested = true;
}

void Worker::call_off() {
  process.signalled = true;
  process.status = {.signal = SIGTERM};
}

void Worker::stop(int number, bool group) {
  if (!running()) return;
  // A rank that still holds the signal back has not answered accel, and would never act on it.
  if (holds_back(number) && phase() == protocol::TrainingPhase::Phase::training) number = SIGKILL;
  process.killed |= number == SIGKILL;
  if (number == SIGKILL && failed_at_ && !process.signalled) {
    process.lingered = true;
  } else {
    process.signalled = true;
  }
  signal(number, group);
  signal(SIGCONT, /*group=*/true);
}

bool Worker::is_finishing() const {
  return observation.end() && observation.end()->process->connected();
}

bool Worker::handles(int number) const {
  return catches_signal(pid(), number) || catches_signal(observation.pid().value_or(pid()), number);
}

protocol::TrainingPhase::Phase Worker::phase() const {
  return observation.pid() ? training.phase : protocol::TrainingPhase::Phase::idle;
}

bool Worker::holds_back(int number) const {
  const bool is_held = number == SIGTERM || number == SIGHUP || number == SIGUSR1;
  return is_held && phase() != protocol::TrainingPhase::Phase::idle &&
         std::ranges::count(training.handled, number) == 0;
}

void Worker::forget_writes() {
  activity = {};
  sample_writes();
}

void Worker::sample_writes() {
  if (!running()) return;
  activity.sample(pid());
  if (const auto program = observation.pid()) activity.sample(*program);
}

void Worker::take_reading(double time, const contract::Progress& posted) {
  // A wrapper script that outlives the program says nothing about the program's memory.
  const auto program = observation.exists() ? observation.pid() : pid();
  const std::uint64_t memory = running() && program ? usage_of(*program).resident : 0;
  if (memory == 0) return;
  const std::int64_t step =
      posted.step > 0 ? static_cast<std::int64_t>(posted.step) : observation.steps().step;
  process.last_reading = {time, step, memory + observation.helper_memory()};
}

std::string Worker::look_for_save(Connections& connections) {
  if (!running()) return "";
  activity.look(pid(), is_finishing() ? Activity::Stage::finishing : Activity::Stage::training,
                connections);
  return activity.saving();
}

bool Worker::is_between_saves(double waited) {
  // A save in the background also goes on through steps, so it first gets half of the timeout.
  const bool is_overdue = waited > shutdown_timeout_ / 2;
  const bool is_open = activity.has_checkpoint_open();
  // The count of steps is as old as the previous call, which has asked for it.
  const std::int64_t steps = observation.steps().done;
  if (std::exchange(had_checkpoint_open_, is_open) || is_open || !is_overdue)
    steps_at_save_ = steps;
  observation.request_heartbeats();
  return steps > steps_at_save_ && activity.saving().starts_with("writing");
}

void Worker::announce_wait() {
  const std::string saving = activity.saving();
  if (saving.empty() || std::exchange(wait_announced_, true)) return;
  const std::string wait = fmt::format("waiting up to {} for rank {}, which is still {}",
                                       text::duration(shutdown_timeout_), process.rank, saving);
  if (!is_failing()) return log::info(wait);
  const analysis::RankOutcome failed = failure();
  log::error("rank {} has failed: {}", failed.rank,
             text::last_line(render::error_text(failed.error)));
  log::info(wait);
}

void Worker::note_cut_save() {
  if (!running() || !process.cut_save.empty()) return;
  process.cut_save = activity.saving();
  if (process.cut_save.empty()) return;
  log::warn("ending rank {} while it is still {}", process.rank, process.cut_save);
}

bool Worker::has_raised() const {
  return failed_at_ && observation.end() && !observation.end()->ending.chain.empty();
}

bool Worker::owes_stack() const {
  const bool has_stack = has_raised() || (capture_ && capture_->has_stack());
  return running() && !has_stack && catches_signal(pid(), SIGABRT);
}

void Worker::abort_with_stack() {
  const rlimit no_core{0, 0};
  prlimit(pid(), RLIMIT_CORE, &no_core, nullptr);
  aborted_ = true;
  stop(SIGABRT);
}

void Worker::keep_capture(const contract::Progress& posted) {
  // If the rank has raised an exception, take no new stacks: the exception's stack says more than
  // that of the exit hooks that run after it.
  if (!running() || has_raised()) return;
  analysis::Capture capture = observation.capture();
  // Keep the earlier stack if the rank sent none this time, as when a scheduler's signal is already
  // ending it.
  if (!capture.has_stack() && capture_ && capture_->has_stack()) return;
  capture.state = process_state(pid());
  capture.posted = posted;
  capture_ = std::move(capture);
}

analysis::RankSnapshot Worker::kept_snapshot() const {
  return capture_ ? snapshot_of_capture(*capture_) : analysis::RankSnapshot{};
}

analysis::RankEvidence Worker::evidence() const {
  analysis::RankEvidence evidence{
      .process = process,
      .running = running(),
      .time = running() ? now() : exited_at_,
      .failed_at = failed_at_,
      .exit_overdue = exit_overdue_,
      .aborted = aborted_,
      .output = tail_.chunks(),
      .output_at = output_at_,
      .error_file = pid() == 0 ? "" : read_regular_file(error_file_).value_or(""),
      .observed = observation.exists(),
      .joining = observation.joining(),
      .capture = capture_,
      .at_timeout = observation.at_timeout()};
  evidence.dumped_stack = read_dumped_stack(evidence.output);
  if (const auto& end = observation.end()) {
    const ObserverConnection& program = *end->process;
    evidence.end = {
        .ending = end->ending,
        .is_wrapped = program.pid != pid(),
        .is_late = ended_late_,
        .closed_at = program.connected() ? std::nullopt : std::optional(program.closed_at),
        .output = output_at_end_};
  }
  return evidence;
}

}  // namespace accel::supervise
