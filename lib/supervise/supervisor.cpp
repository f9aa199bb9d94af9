#include "supervise/supervisor.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <random>

#include <fmt/format.h>

#include "base/children.hpp"
#include "base/log.hpp"
#include "diagnose/report.hpp"
#include "rendezvous/session.hpp"
#include "supervise/attempt.hpp"
#include "supervise/guard.hpp"

namespace accel::supervise {
namespace {

using contract::StopReason;

/// How long ranks are left alone after what looks like a consequence, so that its cause can exit.
constexpr double kWaitForCulprit = 10;
/// How long a job that was told to stop waits for a reader of its last output.
constexpr double kWaitForReader = 3;

// What launchers announce to one another.
constexpr std::string_view kFailed = "failed";
constexpr std::string_view kSuspicious = "suspicious";
constexpr std::string_view kStalled = "stalled";
constexpr std::string_view kMoving = "moving";
constexpr std::string_view kSignalled = "signal ";

/// Doubles the pause while attempts keep dying young.
class BackOff {
 public:
  double after(double attempt_seconds) {
    constexpr double kFirst = 0.1, kLongest = 5, kYoung = 10;
    pause_ = attempt_seconds < kYoung ? std::clamp(2 * pause_, kFirst, kLongest) : kFirst;
    return pause_;
  }

 private:
  double pause_ = 0;
};

/// Decides when attempts start and stop, from signals, ranks' exits and other launchers' notices.
class Supervisor final : private rendezvous::Session::Listener {
 public:
  Supervisor(const plan::JobSpec& job, const host::Host& host, Logs& logs, std::string scratch,
             Fd signals)
      : job_(job),
        scratch_(std::move(scratch)),
        consoles_(io_, [this](int error) { output_failed(error); }),
        own_words_([this](std::string_view line) { consoles_.err().write(nullptr, line); }),
        stage_{io_, children_, consoles_, logs, job, host.environment},
        signals_(io_, std::move(signals), [this](int signal) { signalled(signal); }),
        session_(rendezvous::open_session(io_, children_, job, host, *this)) {}

  int run() {
    session_->meet(0);
    io_.run();
    return exit_code_;
  }

 private:
  enum class Phase { meeting, running, concluding, leaving };

  void met(const plan::Membership& membership) override {
    if (phase_ != Phase::meeting) return;
    phase_ = Phase::running;
    stalled_.clear();
    self_stalled_ = false;
    attempt_.emplace(
        stage_, job_.local_ranks,
        Attempt::Events{[this](bool may_be_victim) { rank_failed(may_be_victim); },
                        [this](const diagnose::Outcome& outcome) { ranks_ended(outcome); }});
    attempt_->start(membership, scratch_);
    if (job_.supervision.hang_timeout > 0) watch_for_hang();
  }

  void rank_failed(bool may_be_victim) {
    if (announced_failure_ || (may_be_victim && culprit_timer_.running())) return;
    announced_failure_ = !may_be_victim;
    session_->announce(std::string(may_be_victim ? kSuspicious : kFailed));
    may_be_victim ? await_culprit() : stop_after_failure();
  }

  void await_culprit() {
    if (!culprit_timer_.running())
      culprit_timer_.start(kWaitForCulprit, [this] { stop_after_failure(); });
  }

  void stop_after_failure() {
    if (phase_ == Phase::running) attempt_->stop(SIGTERM, StopReason::peer_failed);
  }

  void noticed(int launcher, const std::string& notice) override {
    if (phase_ != Phase::running) return;
    if (notice == kFailed) stop_after_failure();
    if (notice == kSuspicious) await_culprit();
    if (notice == kStalled) stalled_.insert(launcher);
    if (notice == kMoving) stalled_.erase(launcher);
    if (notice.starts_with(kSignalled)) {
      const auto signal = text::to_integer(notice.substr(kSignalled.size())).value_or(0);
      attempt_->stop(stops_job(signal) ? static_cast<int>(signal) : SIGTERM, StopReason::requested);
    }
    stop_if_all_stalled();
  }

  /// A job hangs only if every machine does, since often just rank 0 prints.
  void watch_for_hang() {
    const double timeout = job_.supervision.hang_timeout;
    set_stalled(attempt_->idle_for() >= timeout);
    stop_if_all_stalled();
    hang_timer_.start(std::clamp(timeout / 10, 0.01, 1.0), [this] { watch_for_hang(); });
  }

  void set_stalled(bool stalled) {
    if (std::exchange(self_stalled_, stalled) == stalled) return;
    session_->announce(std::string(stalled ? kStalled : kMoving));
  }

  void stop_if_all_stalled() {
    const bool all = self_stalled_ && std::ssize(stalled_) == job_.cluster.launchers - 1;
    if (all && !culprit_timer_.running()) attempt_->stop_hung();
  }

  void ranks_ended(diagnose::Outcome outcome) {
    phase_ = Phase::concluding;
    culprit_timer_.cancel();
    hang_timer_.cancel();
    if (breakage_) return leave(*breakage_);
    if (job_.supervision.hang_timeout > 0) set_stalled(true);
    outcome.stop_signal = stop_signal_;
    session_->conclude(diagnose::encode(outcome, rendezvous::Session::kLargestMessage / 4));
  }

  void concluded(const std::vector<std::string>& messages) override {
    if (phase_ != Phase::concluding) return;
    std::vector<diagnose::Outcome> outcomes;
    std::ranges::transform(messages, std::back_inserter(outcomes), diagnose::decode);
    const diagnose::Report report = diagnose::judge(outcomes);
    stage_.logs.keep_report(attempts_, report.json);
    attempt_.reset();
    if (!report.text.empty()) log::error(report.text);

    if (!report.restartable || attempts_ == job_.supervision.max_restarts) {
      if (!report.text.empty() && !stage_.logs.folder().empty()) {
        log::info("the logs and the report are in " + stage_.logs.folder());
      }
      return leave(Error("", report.exit_code));
    }
    const double pause = back_off_.after(report.seconds);
    log::warn(fmt::format("restart {} of {} in {}", ++attempts_, job_.supervision.max_restarts,
                          text::duration(pause)));
    phase_ = Phase::meeting;
    announced_failure_ = false;
    pause_timer_.start(pause, [this] { session_->meet(attempts_); });
  }

  void broke(const Error& error) override {
    if (phase_ != Phase::running) return leave(error);
    breakage_ = error;
    stop_after_failure();
  }

  bool stops_job(std::int64_t signal) const {
    return std::ranges::count(job_.supervision.stop_signals, signal) > 0;
  }

  void signalled(int signal) {
    if (signal == SIGKILL) {  // The front is dead, and nobody waits for a report.
      exit_code_ = kExitSignalBase + SIGKILL;
      return io_.stop();
    }
    if (!stops_job(signal)) {
      if (phase_ == Phase::running) attempt_->pass_on(signal);
    } else if (phase_ == Phase::leaving) {
      if (!pause_timer_.running()) pause_timer_.start(kWaitForReader, [this] { io_.stop(); });
    } else if (signal == SIGINT && std::exchange(interrupted_, true) && phase_ == Phase::running) {
      attempt_->kill();
    } else {
      stop_on(signal);
    }
  }

  void stop_on(int signal) {
    const bool first = stop_signal_ == 0;
    if (first) stop_signal_ = signal;
    if (phase_ == Phase::concluding && !first) return;  // The others already know.
    if (phase_ != Phase::running) {
      return leave(Error(signal == SIGPIPE ? "" : "stopped by " + signal_name(signal),
                         kExitSignalBase + signal));
    }
    if (first) session_->announce(fmt::format("{}{}", kSignalled, signal));
    attempt_->stop(signal == SIGPIPE ? SIGTERM : signal, StopReason::requested);
    if (signal == SIGINT && consoles_.err().is_terminal()) {
      log::info("stopping the job; press Ctrl-C again to kill it");
    }
  }

  void output_failed(int error) {
    if (error == EPIPE && phase_ == Phase::running) return stop_on(SIGPIPE);
    if (error != EPIPE) log::warn("output is being dropped: " + errno_text(error));
  }

  /// Ends with the exit code of `why`, after printing its message if it has one.
  void leave(const Error& why) {
    if (std::exchange(phase_, Phase::leaving) == Phase::leaving) return;
    pause_timer_.cancel();
    exit_code_ = why.exit_code();
    if (*why.what() != '\0') log::error(why.what());
    session_->leave(why, [this] {
      if (stop_signal_ != 0) pause_timer_.start(kWaitForReader, [this] { io_.stop(); });
      consoles_.when_drained([this] { io_.stop(); });
    });
  }

  const plan::JobSpec& job_;
  std::string scratch_;
  asio::io_context io_{1};
  Children children_{io_};
  Consoles consoles_;
  log::Redirect own_words_;
  Stage stage_;
  Signals signals_;
  std::unique_ptr<rendezvous::Session> session_;
  std::optional<Attempt> attempt_;
  Timer culprit_timer_{io_};
  Timer hang_timer_{io_};
  Timer pause_timer_{io_};
  BackOff back_off_;

  Phase phase_ = Phase::meeting;
  int attempts_ = 0;
  int exit_code_ = 0;
  int stop_signal_ = 0;
  bool interrupted_ = false;
  bool announced_failure_ = false;
  bool self_stalled_ = false;
  std::set<int> stalled_;  ///< The other launchers whose ranks make no progress.
  std::optional<Error> breakage_;
};

/// A private folder for the ranks' error files. The front only names it, and both processes remove
/// it, so that none is left whichever of them is killed, and whenever.
class Scratch {
 public:
  explicit Scratch(std::string path) : path_(std::move(path)) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    if (rmdir(path_.c_str()) != 0 && errno != ENOENT) std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }
  /// Returns its path; empty if it cannot be made, in which case the job does without.
  std::string make() const { return mkdir(path_.c_str(), 0700) == 0 ? path_ : ""; }

 private:
  std::string path_;
};

}  // namespace

int run(const plan::JobSpec& job, const host::Host& host) {
  Logs logs(job, host.environment);
  if (job.output.log_dir.empty() && !logs.folder().empty()) {
    log::info("logs are kept in " + logs.folder() + "; --log_dir chooses the place");
  }
  std::random_device random;
  const Scratch scratch(
      fmt::format("{}/accel-{:08x}{:08x}", temporary_folder(host.environment), random(), random()));
  return guarded([&](Fd signals) {
    const Scratch here(scratch.path());
    raise_descriptor_limit();
    return Supervisor(job, host, logs, here.make(), std::move(signals)).run();
  });
}

}  // namespace accel::supervise
