#include "supervise/job_state.hpp"

#include <csignal>

#include <fmt/format.h>

#include "support/catch.hpp"

namespace accel::supervise {
namespace {

using protocol::Idleness;
using protocol::Notice;
using Kind = Notice::Kind;

const protocol::Report kFailure{.result = analysis::Result::failed,
                                .exit_code = 7,
                                .text = "rank 1 failed",
                                .attempt = 0,
                                .seconds = 1,
                                .restart = {.goes_on = true, .restarts = 1}};

/// A JobState on a clock that tests move, and a list of what it has asked for.
struct Job final : Workload, Processes, Loop {
  explicit Job(config::SupervisionOptions options = {}, int launchers = 1)
      : state({std::move(options), launchers == 1}, *this) {
    state.start(*this);
  }

  /// What was asked for since the last call.
  std::string asked() { return text::join(std::exchange(steps, {}), ", "); }

  Job& running() {
    state.ready();
    asked();
    return *this;
  }

  std::string pass(double seconds) {
    const double end = time + seconds;
    while (alarm && *alarm <= end) {
      time = *std::exchange(alarm, std::nullopt);
      state.wake();
    }
    time = end;
    return asked();
  }

  void prepare() override { steps.emplace_back("prepare"); }
  Processes& start() override {
    steps.emplace_back("start");
    return *this;
  }
  void answer(const protocol::Envelope&, const protocol::OnReply&) override {}
  void stop(int signal, StopReason why) override {
    if (signal != 0) steps.push_back(signal_name(signal));
    reason = why;
  }
  bool stop_waiting() override { return std::exchange(spares_a_save, false); }
  void kill() override { steps.emplace_back("kill"); }
  void abandon() override { steps.emplace_back("abandon"); }
  void pass_on(int signal) override { steps.push_back("pass on " + signal_name(signal)); }
  std::string still_running() const override { return ""; }
  void conclude(int signal) override { steps.push_back(fmt::format("conclude {}", signal)); }
  void announce(const Notice& notice) override {
    announced.push_back(notice.kind);
    idleness = notice.idleness;
  }
  void take_snapshots() override { ++snapshots; }
  void check_hang() override { steps.emplace_back("check hang"); }
  double idle_for() override { return time - last_progress; }
  void stop_hung() override { steps.emplace_back("stop hung"); }
  void request_stacks() override { steps.emplace_back("stacks"); }

  double now() const override { return time; }
  void wake_at(double when) override { alarm = when; }
  void drop_stuck_output(bool at_exit) override {
    ++(at_exit ? reader_checks_at_exit : reader_checks);
  }
  void say(log::Level, const std::string& text) override { steps.push_back("say '" + text + "'"); }
  void report(const protocol::Report& report) override {
    steps.push_back("report '" + report.text + "'");
  }
  void exit(int code, bool after_output) override {
    steps.push_back(fmt::format("exit {}{}", code, after_output ? "" : " now"));
  }

  text::Strings steps;
  std::vector<Kind> announced;
  Idleness idleness = Idleness::moving;
  int snapshots = 0;
  bool spares_a_save = false;
  StopReason reason = StopReason::none;
  double time = 0;
  double last_progress = 0;
  std::optional<double> alarm;
  int reader_checks = 0;
  int reader_checks_at_exit = 0;
  JobState state;
};

config::SupervisionOptions options(int max_restarts = 0, double hang_timeout = 0) {
  return {max_restarts, 30, hang_timeout, {SIGINT, SIGTERM}};
}

TEST_CASE("a job that goes well is left alone") {
  Job job(options());
  job.state.ready();
  CHECK(job.asked() == "prepare, start");
  CHECK(job.alarm == 10);
  job.state.observed();
  CHECK(job.alarm == 1);
  CHECK(job.pass(1000).empty());
  job.state.signalled(SIGUSR1);
  job.state.ended();
  job.state.concluded({});
  CHECK(job.asked() == "pass on SIGUSR1, conclude 0, report '', exit 0");
}

TEST_CASE("a failure stops the rest, then kills them, then gives up on them") {
  Job job(options());
  job.running().state.failed(false);
  job.state.failed(false);
  CHECK(job.asked() == "SIGTERM");
  CHECK(job.announced == std::vector{Kind::failed});
  CHECK(job.pass(29.9).empty());
  CHECK(job.pass(0.2) == "kill");
  CHECK(job.pass(30) == "abandon");
}

TEST_CASE("a process that was spared for the whole shutdown timeout can still answer SIGTERM") {
  Job job(options());
  job.spares_a_save = true;
  job.running().state.failed(false);
  CHECK(job.pass(30.5) == "SIGTERM");
  CHECK_FALSE(job.spares_a_save);
  CHECK(job.pass(1) == "kill");
}

TEST_CASE("an output that closes during a stop sends no further signal") {
  Job job(options(), 2);
  job.running();
  SECTION("after Ctrl-C") { job.state.signalled(SIGINT); }
  SECTION("after Ctrl-C on another machine") { job.state.noticed({Kind::signalled, SIGINT}); }
  SECTION("after a failure") { job.state.failed(false); }
  SECTION("for an arrival") { job.state.noticed({Kind::regroup}); }
  job.asked();
  job.state.signalled(SIGPIPE);
  job.state.noticed({Kind::signalled, SIGPIPE});
  CHECK(job.pass(29).empty());
}

TEST_CASE("a signal that comes too late for a verdict to restart gives its own exit code") {
  Job job(options(1));
  job.running().state.ended();
  job.state.signalled(SIGTERM);
  job.asked();
  job.state.concluded(kFailure);
  CHECK(job.asked() == "report 'rank 1 failed', report 'stopped by SIGTERM', exit 143");
}

TEST_CASE("what looks like a consequence leaves its cause time to exit") {
  Job job(options());
  job.running().state.failed(true);
  CHECK(job.pass(9).empty());
  SECTION("which it does") { job.state.noticed({Kind::failed}); }
  SECTION("which it does not") {}
  CHECK(job.pass(2) == "SIGTERM");
}

TEST_CASE(
    "the grace counts from the failure, on whichever machine, and a stop signal cuts it short") {
  config::SupervisionOptions patient = options(0, /*hang_timeout=*/5);
  patient.failure_grace = 60;
  Job job(patient);
  job.running();
  SECTION("here") { job.state.failed(false); }
  SECTION("elsewhere") { job.state.noticed({Kind::failed}); }
  SECTION("as a consequence") { job.state.failed(true); }
  SECTION("as a lost machine") { job.state.aborted(Error("lost")); }
  CHECK(job.pass(59).empty());
  CHECK(job.pass(2) == "SIGTERM");

  Job interrupted(patient);
  interrupted.running().state.failed(false);
  interrupted.state.signalled(SIGINT);
  CHECK(interrupted.asked() == "SIGINT");
}

TEST_CASE("the hang timeout counts from the latest progress") {
  Job job(options(0, /*hang_timeout=*/10));
  job.running();
  for (int step = 0; step < 5; ++step) {
    CHECK(job.pass(9).empty());
    job.last_progress = job.time;
  }
  CHECK(job.pass(9).empty());
  CHECK(job.pass(1) == "stop hung");
}

TEST_CASE("time for which the whole job was suspended is no hang") {
  Job job(options(0, 10));
  job.running().pass(5);
  job.time += 100;
  job.state.wake();
  CHECK(job.pass(9).empty());
  CHECK(job.pass(1) == "stop hung");
}

TEST_CASE("each stop signal is sent once, and a failure meanwhile sends none") {
  Job job(options(), 2);
  job.running().state.signalled(SIGINT);
  job.state.noticed({Kind::signalled, SIGINT});
  CHECK(job.reason == StopReason::requested);
  job.state.noticed({Kind::failed});
  CHECK(job.reason == StopReason::peer_failed);
  CHECK(job.pass(29) == "SIGINT");
  CHECK(job.reader_checks == 10);
  job.state.signalled(SIGINT);
  CHECK(job.pass(2) == "kill");
}

TEST_CASE("a machine that has finished passes a stop signal on, and waits for the others") {
  Job job(options(), 2);
  job.running().state.ended();
  job.state.signalled(SIGINT);
  CHECK(job.announced == std::vector{Kind::signalled});
  CHECK(job.pass(100) == "conclude 0, conclude 2");
  job.state.signalled(SIGINT);
  CHECK(job.pass(1) == "report 'stopped by SIGINT', exit 130");
}

TEST_CASE("restarts back off") {
  Job job(options(3));
  job.running().state.ended();
  job.state.concluded(kFailure);
  CHECK(job.pass(0.001) == "conclude 0, report 'rank 1 failed', prepare");
  for (const double pause : {0.1, 0.2}) {
    job.running().state.ended();
    job.state.concluded(kFailure);
    CHECK(job.pass(pause - 0.01) == "conclude 0, report 'rank 1 failed'");
    CHECK(job.pass(0.02) == "prepare");
  }
  job.running().state.ended();
  job.state.concluded(protocol::report_of(7, "rank 1 failed"));
  CHECK(job.pass(100) == "conclude 0, report 'rank 1 failed', exit 7");
}

TEST_CASE("ranks may save for an arrival, and not once they are cut off") {
  Job job(options(1), 2);
  job.running().state.noticed({Kind::regroup});
  CHECK(job.asked() == "SIGTERM");
  CHECK(job.reason == StopReason::requested);
  job.state.noticed({Kind::cut_off});
  CHECK(job.asked() == "kill");
}

TEST_CASE("a stop signal or a closed output in any phase prevents a restart") {
  for (const int signal : {SIGTERM, SIGPIPE}) {
    for (int moment = 0; moment < 3; ++moment) {
      Job job(options(5));
      job.running();
      if (moment == 0) job.state.signalled(signal);
      job.state.ended();
      if (moment == 1) job.state.signalled(signal);
      job.state.concluded(kFailure);
      if (moment == 2) job.state.signalled(signal);
      const std::string steps = job.pass(100);
      CHECK_FALSE(text::contains(steps, "prepare"));
      CHECK(text::contains(steps, "exit"));
      CHECK(job.reader_checks_at_exit > 1);
    }
  }
}

TEST_CASE("'accel stop' acts like SIGTERM, once, also where that signal would not stop the job") {
  Job job({.max_restarts = 5, .shutdown_timeout = 30, .stop_signals = {SIGINT}});
  job.running().state.stop_whole_job();
  job.state.stop_whole_job();
  CHECK(job.asked() == "SIGTERM");
  CHECK(job.reason == StopReason::requested);
  job.state.ended();
  job.state.concluded(kFailure);
  CHECK(job.asked() ==
        "conclude 15, report 'rank 1 failed', report 'stopped by SIGTERM', exit 143");
}

TEST_CASE("a job hangs only once every machine does") {
  Job job(options(0, 10), 2);
  CHECK(job.running().pass(20).empty());
  CHECK(job.idleness == Idleness::past_timeout);
  job.last_progress = job.time;
  job.pass(1);
  CHECK(job.idleness == Idleness::moving);
  CHECK(job.announced == std::vector{Kind::idle, Kind::idle});
  CHECK(job.pass(20).empty());
  job.state.noticed({.kind = Kind::idle, .idleness = Idleness::past_timeout});
  CHECK(job.asked() == "stop hung");
  CHECK(job.pass(31) == "stacks, kill");
}

TEST_CASE("each way of being stuck is explained once, and the job runs on") {
  config::SupervisionOptions warning = options();
  warning.hang_warning = 10;
  Job job(warning);
  job.running();
  for (const auto& [summary_key, shown] : {std::pair{"a", true}, {"a", false}, {"b", true}}) {
    CHECK(job.pass(9).empty());
    CHECK(job.pass(500) == "check hang");
    job.state.hang_explained({"why", summary_key});
    CHECK(job.asked().starts_with("say 'why") == shown);
    job.last_progress = job.time + 1;
    CHECK(job.pass(1) == (shown ? "say 'the job is making progress again'" : ""));
  }
}

TEST_CASE(
    "ranks are asked where they stand when others give up on them, or a signal finds them idle") {
  Job job(options());
  job.running();
  int expected = 1;
  SECTION("a timeout") { job.state.failed(true); }
  SECTION("a timeout elsewhere") { job.state.noticed({Kind::lost_peer}); }
  SECTION("a signal after a long silence") { job.pass(11); }
  SECTION("a signal at work") { expected = 0; }
  job.state.signalled(SIGTERM);
  CHECK(job.snapshots == expected);
}

TEST_CASE("a lost machine stops the ranks, and is the job's result") {
  Job job(options(5), 2);
  job.running().state.aborted(Error("lost machine 1", kExitTimeout));
  job.state.aborted(Error("another host failed", kExitFailure));
  job.state.ended();
  CHECK(job.pass(100) == "SIGTERM, report 'lost machine 1', exit 124");
}

TEST_CASE("with nobody left to wait for it, the job ends at once") {
  Job job(options());
  job.running().state.signalled(SIGKILL);
  CHECK(job.asked() == "exit 137 now");
}

}  // namespace
}  // namespace accel::supervise
