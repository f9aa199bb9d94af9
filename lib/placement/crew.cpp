#include "placement/crew.hpp"

#include <algorithm>
#include <csignal>
#include <deque>
#include <set>

#include <fmt/format.h>

#include "base/log.hpp"
#include "placement/remote.hpp"
#include "supervise/guard.hpp"

namespace accel::placement {
namespace {

/// How long launchers have to end by themselves after one has failed, as they do once they have
/// met.
constexpr double kGrace = 0.3;
constexpr double kRepeatStop = 1;
/// How long another host's warning waits for the first host to give the same one.
constexpr double kWaitForEcho = 1;
constexpr double kWaitForReader = 3;

/// Starts a launcher on each host, passes signals on, and speaks for them all.
class Crew final : private Remote::Listener {
 public:
  Crew(Layout layout, const host::Host& host, Fd signals)
      : layout_(std::move(layout)),
        consoles_(io_, [this](int error) { output_failed(error); }),
        own_words_([this](std::string_view line) { consoles_.err().write(nullptr, line); }),
        signals_(io_, std::move(signals), [this](int signal) { signalled(signal); }),
        hosts_(layout_.launchers.size()),
        whereabouts_(hosts_.size()) {
    for (const Launcher& launcher : layout_.launchers) {
      remotes_.emplace_back(io_, children_, consoles_, remotes_.size(), launcher.host,
                            command_of(launcher, host), static_cast<Listener&>(*this));
    }
  }

  int run() {
    io_.run();
    return exit_code_;
  }

 private:
  struct Host {
    bool ended = false;
    bool stopped = false;  ///< Because of another, so that its last words say nothing new.
    int code = 0;
    text::Strings last_words;  ///< Errors that nothing has followed.
    bool reported = false;
  };

  const std::string& name(std::size_t host) const { return layout_.launchers[host].host; }

  void greeted(std::size_t host, const Whereabouts& whereabouts) override {
    whereabouts_[host] = whereabouts;
    if (++greetings_ != hosts_.size()) return;
    started_ = true;
    choose_meeting_place(layout_, whereabouts_);
    for (std::size_t index = 0; index < hosts_.size(); ++index) {
      remotes_[index].send({Kind::request, encode(layout_.launchers[index].request)});
    }
  }

  void spoke(std::size_t host, const Frame& words) override {
    Host& state = hosts_[host];
    if (state.stopped) return;
    if (words.kind == Kind::error) return state.last_words.push_back(words.body);

    // An error that more words follow is the report of an attempt, which all hosts share.
    const text::Strings report = std::exchange(state.last_words, {});
    state.reported = !report.empty() && words.kind == Kind::info;
    if (host == 0) {
      for (const std::string& error : report) log::error(error);
      words.kind == Kind::info ? log::info(words.body) : log::warn(words.body);
      if (words.kind == Kind::warning) warned_.insert(words.body);
    } else if (words.kind == Kind::warning) {
      if (others_warnings_.empty()) echo_timer_.start(kWaitForEcho, [this] { warn_for_others(); });
      others_warnings_.emplace_back(host, words.body);
    } else if (state.reported) {
      state.last_words = report;
    }
  }

  void warn_for_others() {
    for (const auto& [host, warning] : std::exchange(others_warnings_, {})) {
      if (warned_.insert(warning).second) log::warn(fmt::format("on {}: {}", name(host), warning));
    }
  }

  void exited(std::size_t host, const ExitStatus& status) override {
    if (status.signal != 0 && status.signal != stop_signal_ && !hosts_[host].stopped) {
      return failed(host,
                    Error(fmt::format("lost {}: its launcher {}", name(host), status.describe()),
                          kExitTimeout));
    }
    hosts_[host].code = status.shell_code();
    if (!status.ok() && !culprit_ && !failure_) {
      culprit_ = host;
      stop_timer_.start(kGrace, [this] { stop_the_rest(); });
    }
    ended(host);
  }

  void failed(std::size_t host, const Error& error) override {
    if (!started_) return give_up(error);
    if (!failure_ && !hosts_[host].stopped) failure_ = error;
    hosts_[host].ended = true;
    stop_the_rest();
    ended(host);
  }

  /// A launcher that waits for a lost one needs a signal to stop its ranks, and then more to leave.
  void stop_the_rest() {
    for (std::size_t host = 0; host < hosts_.size(); ++host) {
      Host& state = hosts_[host];
      if (state.ended || state.reported || !state.last_words.empty()) continue;
      state.stopped = true;
      remotes_[host].send({Kind::signal, std::to_string(SIGTERM)});
    }
    stop_timer_.start(kRepeatStop, [this] { stop_the_rest(); });
  }

  void ended(std::size_t host) {
    hosts_[host].ended = true;
    if (!std::ranges::all_of(hosts_, &Host::ended)) return;
    finish_output();
    warn_for_others();
    if (failure_) return leave(*failure_);
    if (!culprit_) return leave(Error("", 0));

    const Host& culprit = hosts_[*culprit_];
    const bool shared = std::ranges::all_of(
        hosts_, [&](const Host& other) { return !other.stopped && other.code == culprit.code; });
    if (hosts_[0].reported) return leave(Error("", culprit.code));
    const std::string words = text::join((shared ? hosts_[0] : culprit).last_words, "\n");
    leave(Error(shared || words.empty() ? words : fmt::format("on {}: {}", name(*culprit_), words),
                culprit.code));
  }

  void signalled(int signal) {
    if (signal == SIGTSTP || signal == SIGCONT || signal == SIGWINCH) return;
    const bool stops = signal != SIGUSR1 && signal != SIGUSR2;
    if (signal == SIGKILL || (stops && leaving_)) return io_.stop();
    if (stops && stop_signal_ == 0) stop_signal_ = signal;
    if (started_) {
      for (Remote& remote : remotes_) remote.send({Kind::signal, std::to_string(signal)});
    } else if (stops) {
      give_up(Error("stopped by " + signal_name(signal), kExitSignalBase + signal));
    }
  }

  void output_failed(int error) {
    if (error != EPIPE) return log::warn("output is being dropped: " + errno_text(error));
    if (!failure_) failure_ = Error("", kExitSignalBase + SIGPIPE);
    stop_the_rest();
  }

  void give_up(const Error& why) {
    for (Remote& remote : remotes_) remote.hang_up();
    leave(why);
  }

  void finish_output() {
    for (Remote& remote : remotes_) {
      if (remote.is_mid_line()) remote.finish();
    }
    for (Remote& remote : remotes_) remote.finish();
  }

  void leave(const Error& why) {
    leaving_ = true;
    exit_code_ = why.exit_code();
    if (*why.what() != '\0') log::error(why.what());
    stop_timer_.cancel();
    if (stop_signal_ != 0) stop_timer_.start(kWaitForReader, [this] { io_.stop(); });
    consoles_.when_drained([this] { io_.stop(); });
  }

  Layout layout_;
  asio::io_context io_{1};
  Children children_{io_};
  supervise::Consoles consoles_;
  log::Redirect own_words_;
  supervise::Signals signals_;
  Timer stop_timer_{io_};
  Timer echo_timer_{io_};
  std::vector<Host> hosts_;
  std::vector<Whereabouts> whereabouts_;
  std::deque<Remote> remotes_;

  std::size_t greetings_ = 0;
  bool started_ = false;
  bool leaving_ = false;
  int stop_signal_ = 0;
  int exit_code_ = 0;
  std::optional<std::size_t> culprit_;  ///< The first host whose launcher failed.
  std::optional<Error> failure_;        ///< What no launcher could report.
  std::set<std::string> warned_;
  std::vector<std::pair<std::size_t, std::string>> others_warnings_;
};

}  // namespace

int run_crew(const Layout& layout, const host::Host& host) {
  return supervise::guarded([&](Fd signals) {
    raise_descriptor_limit();
    return Crew(layout, host, std::move(signals)).run();
  });
}

}  // namespace accel::placement
