#include "supervise/workers/worker.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include <fmt/format.h>

#include "analysis/stacks.hpp"
#include "base/log.hpp"
#include "base/process_tree.hpp"

namespace accel::supervise {
namespace {

/// Ranks that have the same bug raise within this time, and are not cut off while they do.
constexpr double kTimeForOthersToRaise = 0.25;
/// How long threads that are not saving may keep a rank alive whose program has failed.
constexpr double kTimeToExit = 5;
/// The same for exit hooks, which seldom wait for ever.
constexpr double kTimeForHooks = 15;

/// A rank may have put anything there, such as a FIFO.
std::optional<std::string> read_regular_file(const std::string& path) {
  const Fd file(open(path.c_str(), O_PATH | O_CLOEXEC));
  struct stat kind{};
  if (!file || fstat(file.get(), &kind) != 0 || !S_ISREG(kind.st_mode)) return std::nullopt;
  return read_file(fmt::format("/proc/self/fd/{}", file.get()));
}

}  // namespace

Worker::Worker(const Context& context, Logs& logs, const plan::Membership& membership,
               const plan::RankPlan& plan, double grace)
    : Child(context, stream(this, context.consoles.out(), plan, logs, membership.attempt, false),
            stream(this, context.consoles.err(), plan, logs, membership.attempt, true)),
      outcome{.rank = plan.rank, .device = plan.device},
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
            // After a timeout, NCCL's watchdog logs on every rank for up to a minute.
            const bool from_watchdog = is_stderr && (text::contains(bytes, "NCCL.cpp:") ||
                                                     text::contains(bytes, "FlightRecorder"));
            if (!from_watchdog) self->last_output_ = now();
            show(bytes);
            if (log) log(bytes);
            self->tail_.add(is_stderr, bytes);
          }};
}

void Worker::run(Command command, int input, const Spawner& spawner,
                 std::function<void()> on_failure, std::function<void()> on_exit) {
  if (!error_file_.empty()) unlink(error_file_.c_str());  // An earlier attempt's.
  on_failure_ = std::move(on_failure);
  auto ended = [this, on_exit = std::move(on_exit)](ExitStatus status) {
    exited(status);
    on_exit();
  };
  start(std::move(command), input, std::move(ended), spawner);
  outcome.pid = pid();
  sample_writes();
}

void Worker::program_ended() {
  out.drain();
  err.drain();
  tail_at_end_ = tail_;
  const auto& [facts, process] = *observation.end();
  ended_late_ = outcome.signalled || !running();
  if (facts.code == 0 || ended_late_) return;
  log::debug("the program of rank {} has failed", outcome.rank);
  // A wrapper may go on after its program's failure, unless that program never exits. A call of
  // exit, or a KeyboardInterrupt, may answer a signal that has yet to reach accel.
  const bool certain = process->pid == pid();
  if (certain) failed_at = now();
  const auto wait_for_exit = [this, time = facts.threads ? kTimeToExit : kTimeForHooks] {
    timer_.start(kNoticeableWait,
                 [this, deadline = now() + time + grace_] { await_exit(deadline); });
  };
  if (!certain || !facts.exit.empty() || facts.code != 1) return wait_for_exit();
  timer_.start(kTimeForOthersToRaise, [this, wait_for_exit] {
    wait_for_exit();
    read_error();
    if (!outcome.signalled) on_failure_();
  });
}

void Worker::await_exit(double deadline) {
  const auto& end = observation.end();
  if (!end || end->facts.code == 0 || outcome.signalled) return;
  const char state = process_state(end->process->pid);
  if (end->process->pid != pid() && (state == '?' || state == 'Z')) return;
  Connections current = connections();
  const bool saves = !look_for_save(current).empty();
  const bool overdue = now() >= deadline;
  if (overdue && !failed_at) failed_at = now();
  if (failed_at && (overdue || end->facts.threads)) announce_wait();
  if (saves || !overdue) {
    timer_.start(kLookInterval, [=, this] { await_exit(deadline); });
  } else {
    log::debug("rank {} has failed but does not exit; stopping it", outcome.rank);
    outcome.lingered = true;
    signal(SIGTERM, /*group=*/true);
  }
  // This starts the shutdown timeout, which is what ends a save that takes too long.
  if (overdue && !std::exchange(failure_declared_, true)) {
    read_error();
    on_failure_();
  }
}

void Worker::exited(ExitStatus status) {
  timer_.cancel();
  if (failed_at && !outcome.signalled && observation.end()) {
    // Whatever ends it now, or lets it exit with 0, the failure is its program's.
    outcome.lingered |= status.signal == SIGTERM;
    if (outcome.lingered || status.ok()) status = {.code = observation.end()->facts.code};
  }
  outcome.status = status;
  if (status.signal == 0 && !outcome.signalled) err.release_crash_dump();
  if (status.ok()) return;
  read_error();
  if (!outcome.signalled) on_failure_();
}

void Worker::take_exit_of_program() {
  const auto& end = observation.end();
  if (!ended_late_ || !end || end->process->pid == pid() || end->facts.code == 0) return;
  outcome.status = {.code = end->facts.code};
  outcome.stop_requested = true;
}

void Worker::call_off() {
  outcome.signalled = true;
  outcome.status = {.signal = SIGTERM};
}

void Worker::stop(int number, bool group) {
  if (!running()) return;
  outcome.killed |= number == SIGKILL;
  if (number == SIGKILL && failed_at && !outcome.signalled) {
    outcome.lingered = true;
  } else {
    outcome.signalled = true;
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

void Worker::sample_writes() {
  if (!running()) return;
  activity.sample(pid());
  if (const auto program = observation.pid()) activity.sample(*program);
}

std::string Worker::look_for_save(Connections& connections) {
  if (!running()) return "";
  activity.look(pid(), is_finishing() ? Activity::Stage::finishing : Activity::Stage::training,
                connections);
  return activity.saving();
}

void Worker::announce_wait() {
  const std::string saving = activity.saving();
  if (saving.empty() || std::exchange(wait_announced_, true)) return;
  const std::string wait = fmt::format("waiting up to {} for rank {}, which is still {}",
                                       text::duration(shutdown_timeout_), outcome.rank, saving);
  if (!is_failing()) return log::info(wait);
  read_error();
  log::error("rank {} has failed: {}", outcome.rank, text::last_line(outcome.words.text));
  log::info(wait);
}

void Worker::note_cut_save() {
  if (!running() || !outcome.cut_save.empty()) return;
  outcome.cut_save = activity.saving();
  if (outcome.cut_save.empty()) return;
  log::warn("ending rank {} while it is still {}", outcome.rank, outcome.cut_save);
}

bool Worker::owes_stack() const {
  return running() && outcome.position.stack.empty() && catches_signal(pid(), SIGABRT);
}

void Worker::abort_with_stack() {
  const rlimit no_core{0, 0};
  prlimit(pid(), RLIMIT_CORE, &no_core, nullptr);
  aborted_ = true;
  stop(SIGABRT);
}

double Worker::progress_at() {
  return std::max(observation.progress_at(), std::min(last_output_, observation.moved_at()));
}

void Worker::take_position(contract::Progress posted) {
  const auto& end = observation.end();
  if (!running() || (failed_at && end && !end->facts.chain.empty())) return;
  analysis::RankSnapshot position = observation.position();
  // A scheduler's signal may be ending it, and what it said before is then all there is.
  if (position.stack.empty() && !outcome.position.stack.empty()) return;
  const char state = process_state(pid());
  if (position.state == '?' || is_stopped(state)) position.state = state;
  // The runtime's observer does not count the join, which its board does.
  if (observation.exists() && posted.collectives > 0) --posted.collectives;
  analysis::add_progress(position, posted);
  outcome.position = std::move(position);
  position_at_ = now();
}

/// Null if the rank's end is not that of the program that was observed.
const protocol::Ending* Worker::own_ending() const {
  const auto& end = observation.end();
  if (!end) return nullptr;
  const bool passed_on = end->facts.code == outcome.status.code && end->facts.code != 0 &&
                         (ended_late_ || now() - end->process->closed_at < kTimeToExit);
  return end->process->pid == pid() || failure_declared_ || passed_on ? &end->facts : nullptr;
}

/// Whether the Ending's exception is why the rank failed. A program may also call exit, for a
/// reason that it prints, while it is inside the handler of an exception that it has long got over.
bool Worker::is_told_by(const protocol::Ending& ending) const {
  if (ending.chain.empty()) return false;
  if (ending.exit.empty() || !tail_at_end_) return true;
  constexpr std::size_t kLongTraceback = 60, kStart = 40;
  const protocol::Exception& last = ending.chain.back();
  const std::string recent = tail_at_end_->last_lines(kLongTraceback);
  return text::contains(recent, text::printable(last.message.substr(
                                    0, std::min(kStart, last.message.find('\n'))))) ||
         !analysis::sounds_fatal(text::last_line(recent)) ||
         analysis::rank_error(ending).trouble != analysis::Trouble::own;
}

void Worker::read_dumped_position() {
  std::string errors;
  for (const analysis::Chunk& chunk : tail_.chunks()) errors += chunk.is_stderr ? chunk.bytes : "";
  const std::size_t dump = analysis::find_crash_dump(errors);
  if (dump == errors.npos) return;
  analysis::RankSnapshot& position = outcome.position;
  analysis::RankSnapshot dumped = analysis::rank_snapshot(snapshot_from_dump(errors.substr(dump)));
  position.site = std::move(dumped.site);
  position.stack = std::move(dumped.stack);
  position.others = std::move(dumped.others);
  if (position.entered.empty() && aborted_) position.waits = std::move(dumped.waits);
  // The first line of a dump only names the signal with which accel asked for it.
  if (aborted_) outcome.words.text.erase(0, outcome.words.text.find('\n') + 1);
}

void Worker::read_error() {
  using End = analysis::Manner::End;
  const auto json = read_regular_file(error_file_);
  const auto record = json ? contract::parse_error_record(*json) : std::nullopt;
  const protocol::Ending* ending = own_ending();
  const bool killed = outcome.status.signal != 0;

  if (ending && is_told_by(*ending) && !(record && record->rank)) {
    outcome.words = analysis::rank_error(*ending);
    outcome.words.is_error = !outcome.signalled || failed_at;  // Or it answers the signal.
    // A wrapper may have got over that, and failed for a reason of its own.
    const Observed& program = *observation.end()->process;
    const std::string said = tail_.last_lines(1);
    if (program.pid != pid() && !program.connected() && last_output_ > program.closed_at &&
        !said.starts_with("[")) {
      outcome.words.text += "\nand then\n" + said;
    }
    // A rank that raises just after its snapshot was taken was already on its way out.
    if (failed_at.value_or(now()) < position_at_ + 1 || outcome.position.stack.empty()) {
      outcome.position =
          analysis::rank_snapshot({{{.stack = ending->chain.front().stack}}, ending->groups});
    }
  } else if (record && !record->message.empty()) {
    outcome.words = analysis::rank_error(*record);
  } else {
    const bool runs = running() && !failed_at;
    const End end = outcome.signalled || runs ? End::stopped : killed ? End::killed : End::exited;
    const Tail& tail = ending && tail_at_end_ && !killed ? *tail_at_end_ : tail_;
    outcome.words = analysis::rank_error(tail.chunks(), {end, observation.exists()});
    const protocol::Frame* exit = ending ? analysis::users_frame(ending->exit) : nullptr;
    if (exit && end == End::exited && !outcome.words.is_error &&
        analysis::library_of(exit->file).empty()) {
      outcome.words.text += (outcome.words.text.empty() ? "" : "\n") + analysis::quote_frame(*exit);
    }
    if (outcome.position.stack.empty())
      outcome.position = observation.position_at_timeout().value_or(outcome.position);
    if (outcome.position.stack.empty()) read_dumped_position();
  }
  if (const auto joining = observation.joining()) {
    outcome.position.claimed_rank = joining->rank;
    outcome.position.claimed_world_size = joining->world_size;
  }
  if (!record || !record->rank) return;
  // This process ran several ranks as its children, and names the one that failed.
  outcome.rank = *record->rank;
  outcome.pid = record->pid.value_or(outcome.pid);
  const ExitStatus child{record->exit_code.value_or(0), record->signal.value_or(0)};
  if (!child.ok()) outcome.status = child;
}

}  // namespace accel::supervise
