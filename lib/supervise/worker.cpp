#include "supervise/worker.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

namespace accel::supervise {
namespace {

constexpr std::size_t kTailSize = 32 << 10;

}  // namespace

Worker::Worker(const Context& context, Logs& logs, int attempt, const plan::RankPlan& plan)
    : Child(context,
            stream(this, context.consoles.out(), plan, logs.open(attempt, plan, false), false),
            stream(this, context.consoles.err(), plan, logs.open(attempt, plan, true), true)),
      outcome{.rank = plan.rank, .device = plan.device},
      error_file_(lookup(plan.variables, contract::kErrorFile).value_or("")) {}

Relay::Options Worker::stream(Worker* self, Console& console, const plan::RankPlan& plan,
                              Logs::Sink log, bool is_stderr) {
  const plan::Route route = is_stderr ? plan.err : plan.out;
  return {.console = route.show ? &console : nullptr,
          .prefix = route.prefix ? plan.prefix : "",
          .process = plan.rank,
          .hold_crash_dump = is_stderr,
          .filter = [self, is_stderr, log = std::move(log)](std::string_view bytes,
                                                            const Relay::Sink& show) {
            self->last_output = now();
            show(bytes);
            if (log) log(bytes);
            if (!is_stderr) return;
            std::string& tail = self->stderr_tail_ += bytes;
            if (tail.size() > 2 * kTailSize) tail.erase(0, tail.size() - kTailSize);
          }};
}

void Worker::run(Command command, int input, std::function<void()> on_exit) {
  if (!error_file_.empty()) unlink(error_file_.c_str());  // An earlier attempt's.
  start(std::move(command), input, [this, on_exit = std::move(on_exit)](ExitStatus status) {
    outcome.status = status;
    if (status.signal == 0 && !outcome.signalled) err.release_crash_dump();
    if (!status.ok()) read_last_words();
    on_exit();
  });
  outcome.pid = pid();
}

void Worker::stop(int number, bool group) {
  if (!running()) return;
  outcome.signalled = true;
  signal(number, group);
  signal(SIGCONT, /*group=*/true);
}

void Worker::abort_with_stack() {
  const rlimit no_core{0, 0};
  prlimit(pid(), RLIMIT_CORE, &no_core, nullptr);
  stop(SIGABRT);
}

void Worker::read_last_words() {
  const auto json = error_file_.empty() ? std::nullopt : read_file(error_file_);
  const auto record = json ? contract::parse_error_record(*json) : std::nullopt;
  outcome.words = diagnose::last_words(stderr_tail_, record);
  if (!record || !record->rank) return;
  // This process ran several ranks as its children, and names the one that failed.
  outcome.rank = *record->rank;
  outcome.pid = record->pid.value_or(outcome.pid);
  const ExitStatus child{record->exit_code.value_or(0), record->signal.value_or(0)};
  if (!child.ok()) outcome.status = child;
}

}  // namespace accel::supervise
