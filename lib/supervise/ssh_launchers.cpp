#include <algorithm>
#include <csignal>
#include <ranges>

#include <fmt/format.h>

#include "supervise/downlink.hpp"
#include "supervise/launchers.hpp"

namespace accel::supervise {
namespace {

constexpr int kSshFailed = 255;
/// sshd starts to drop connections once 10 have yet to log in, and a jump host gets them all.
constexpr int kMostDialling = 8;
/// A connection that takes longer than this no longer holds up the next.
constexpr double kDiallingTime = 3;
constexpr int kMostTries = 8;
constexpr double kTick = 0.1;

/// Whether ssh was dropped before it could log in, as a busy sshd does to some.
bool was_dropped(std::string_view complaints) {
  const auto says = [&](std::string_view words) { return text::contains(complaints, words); };
  const bool final = says("open failed") || says("Permission denied") || says("ssh: ");
  return !final &&
         (says("exchange_identification") || says("Connection reset") || says("Connection closed"));
}

Error connection_error(const std::string& host, const Downlink& ssh, const ExitStatus& status) {
  std::string said = text::last_line(ssh.complaints());
  if (said.empty()) said = "ssh " + status.describe();
  if (status.code == kExitNotFound) {
    return Error(fmt::format("accel is not installed on {}; put it at the same path as here, or on "
                             "the PATH that ssh gets there",
                             host),
                 kExitNotFound);
  }
  if (status.code != kSshFailed) {
    return Error(fmt::format("accel does not start on {}: {}", host, said), kExitNotExecutable);
  }
  return Error(
      fmt::format("cannot reach {0}: {1}\n'ssh {0} true' must work without asking anything", host,
                  said),
      kExitTimeout);
}

class SshLaunchers final : public Workload {
 public:
  SshLaunchers(const Context& context, const plan::Placement& placement)
      : context_(context),
        state_(context.state),
        placement_(placement),
        hosts_(placement_.launchers.size()),
        timer_(context.io),
        linger_(context.io) {}

  void meet() override { dial(); }

  void start() override {
    show_held_messages();
    const order::Start start{meeting_address(), hosts_.front().ready->free_port,
                             static_cast<int>(hosts_.size() - ended_)};
    log::debug(fmt::format("all hosts are ready; the first is at {}", start.address));
    send_all(start);
    send_heartbeats();
  }

  void stop(int signal, StopReason reason) override {
    stopped_by_signal_ |= reason == StopReason::requested;
    if (signal == 0) return;
    reason == StopReason::requested ? pass_on(signal) : send_all(order::Abort{});
  }

  // Each launcher takes these as two presses of Ctrl-C.
  void kill() override {
    pass_on(SIGINT);
    pass_on(SIGINT);
  }

  // A launcher ends its ranks when its connection closes.
  void abandon() override {
    for (Remote& host : hosts_) {
      if (host.ssh) host.ssh->signal(SIGKILL, /*group=*/true);
    }
  }

  void pass_on(int signal) override { send_all(order::Signal{signal}); }

  std::string still_running() const override {
    return "the launcher on " + names([](const Remote& host) { return host.ssh->running(); });
  }

  void conclude(int stop_signal) override {
    state_.concluded(result_.value_or(stopped_by(stop_signal)));
  }

  void leave(const Result& /*why*/, const std::function<void()>& done) override {
    timer_.cancel();
    abandon();
    done();
  }

  void describe(const analysis::Question& question, bool /*whole_job*/,
                const analysis::MachineStatus& own, const OnStatus& then) override {
    if (state_.phase() != JobState::Phase::running ||
        question.topic == analysis::Question::Topic::summary) {
      analysis::MachineStatus here = own;
      if (meeting()) here.awaited = who_is_missing();
      return then({here});
    }
    const int serial = ++inquiries_made_;
    Inquiry& inquiry = inquiries_.emplace(serial, Inquiry{then, Timer(context_.io)}).first->second;
    for (const auto& launcher : placement_.launchers)
      inquiry.machines.push_back({launcher.host.host()});
    inquiry.deadline.start(question.patience(), [this, serial] { finish_inquiry(serial); });
    send_all(order::Describe{serial, question});
  }

 private:
  struct Inquiry {
    OnStatus then;
    Timer deadline;
    std::vector<analysis::MachineStatus> machines;
    std::size_t answers = 0;
  };

  struct Remote {
    std::unique_ptr<Downlink> ssh;
    int tries = 0;
    double dial_at = 0;  ///< When it was last dialled, or is to be next.
    std::optional<reply::Ready> ready;
    bool has_result = false;
    bool dropped = false;  ///< Before the start, which the job can do without it.
    int missed_heartbeats = 0;
  };

  const std::string& name(std::size_t index) const { return placement_.launchers[index].host.name; }
  bool meeting() const { return state_.phase() == JobState::Phase::meeting; }

  std::string names(const std::function<bool(const Remote&)>& wanted) const {
    text::Strings found;
    for (std::size_t index = 0; index < hosts_.size(); ++index) {
      if (hosts_[index].ssh && wanted(hosts_[index])) found.push_back(name(index));
    }
    return text::list(found);
  }

  std::string awaited() const {
    return names([](const Remote& host) { return !host.ready && !host.dropped; });
  }

  std::string who_is_missing() const {
    return fmt::format("{} of {} hosts ready, waiting for {}", ready_, hosts_.size(), awaited());
  }

  void dial() {
    if (now() - began_ >= placement_.shared.options.machines.join_timeout.value) {
      return fail(
          Error(fmt::format("no answer through ssh from {}; gave up at --rdzv_timeout. Check "
                            "that 'ssh HOST true' returns",
                            awaited()),
                kExitTimeout));
    }
    if (now() >= remind_at_) {
      log::info(who_is_missing());
      remind_at_ = now() + 60;
    }
    auto dialling = std::ranges::count_if(hosts_, [](const Remote& host) {
      return host.ssh && host.ssh->running() && !host.ssh->greeted() &&
             now() - host.dial_at < kDiallingTime;
    });
    for (std::size_t index = 0; index < hosts_.size() && dialling < kMostDialling; ++index) {
      const Remote& host = hosts_[index];
      if (host.dropped || (host.ssh && host.ssh->running()) || now() < host.dial_at) continue;
      connect(index);
      ++dialling;
    }
    timer_.start(kTick, [this] { dial(); });
  }

  void connect(std::size_t index) {
    Remote& host = hosts_[index];
    log::debug(fmt::format("connecting to {}, try {}", name(index), ++host.tries));
    host.dial_at = now();
    host.ssh = std::make_unique<Downlink>(
        context_, index, placement_.shared, [this, index](const Reply& reply) {
          std::visit([&](const auto& message) { take(index, message); }, reply);
        });
    host.ssh->connect({placement_.launchers[index].argv, context_.inherited},
                      [this, index](ExitStatus status) { exited(index, status); });
    host.ssh->send(placement_.job_of(index));
  }

  void take(std::size_t index, const reply::Ready& ready) {
    if (!meeting() || hosts_[index].ready || hosts_[index].dropped) return;
    log::debug(name(index) + " is ready");
    // A launcher on this machine inherits the connection by which the user logged in.
    const bool remote = placement_.launchers[index].argv.front() == "ssh";
    hosts_[index].ready = remote ? ready : reply::Ready{ready.free_port};
    ++ready_;
    start_if_ready();
  }

  void start_if_ready() {
    ready_ + ended_ == hosts_.size() ? state_.met() : timer_.start(0, [this] { dial(); });
  }

  void take(std::size_t index, const reply::Log& line) {
    if (line.level == log::Level::info && index != 0) return;  // It says the same.
    if (meeting() && line.level != log::Level::debug) {
      held_[{line.level, line.text}].push_back(name(index));
    } else if (line.level == log::Level::info) {
      log::say(line.level, line.text);
    } else {
      log::say(line.level, on(name(index), line.text));
    }
  }

  void take(std::size_t index, const Result& result) {
    if (result.restartable) return index == 0 ? show(result) : void();
    hosts_[index].has_result = true;
    if (state_.phase() == JobState::Phase::running && !linger_.running()) close_finished();
    if (!result.judged) return lose(index, Error(on(name(index), result.text), result.exit_code));
    if (index != 0 && can_spare_hosts()) return;  // It may have left by itself.
    if (!result_ || (result_->judged && index == 0)) result_ = result;
  }

  void take(std::size_t index, const reply::Description& description) {
    const auto found = inquiries_.find(description.serial);
    if (found == inquiries_.end()) return;
    found->second.machines[index] = description.status;
    if (++found->second.answers + ended_ >= hosts_.size()) finish_inquiry(description.serial);
  }

  void finish_inquiry(int serial) {
    Inquiry inquiry = std::move(inquiries_.extract(serial).mapped());
    std::vector<analysis::MachineStatus> machines;
    for (std::size_t index = 0; index < hosts_.size(); ++index) {
      if (hosts_[index].ssh->running()) machines.push_back(std::move(inquiry.machines[index]));
    }
    inquiry.then(std::move(machines));
  }

  void take(std::size_t /*index*/, const Heartbeat& /*heartbeat*/) {}

  static std::string on(const std::string& hosts, const std::string& text) {
    return fmt::format("on {}: {}", hosts, text);
  }

  /// Shows what the hosts said of their plans: each message once, and warnings first.
  void show_held_messages() {
    for (const auto& [message, hosts] : std::exchange(held_, {})) {
      const auto& [level, text] = message;
      const bool common = level == log::Level::info || hosts.size() == hosts_.size();
      log::say(level, common ? text : on(text::list(hosts), text));
    }
  }

  /// A name that ssh takes may be an alias, so this is the address that sshd saw. If the first
  /// host is this machine, it is the one from which another host was reached.
  std::string meeting_address() const {
    const auto is_here = [](const Remote& host) {
      return !host.ready || host.ready->server_address.empty() ||
             is_loopback(host.ready->server_address);
    };
    if (!is_here(hosts_.front())) return hosts_.front().ready->server_address;
    const auto other = std::ranges::find_if_not(hosts_, is_here);
    return other == hosts_.end() ? "127.0.0.1" : other->ready->client_address;
  }

  void send_all(const Order& order) {
    for (Remote& host : hosts_) host.ssh->send(order);
  }

  // Silence is counted in ticks, and not while a slow reader here keeps the hosts from being heard.
  void send_heartbeats() {
    constexpr int kMostMissed = 10;
    timer_.start(heartbeat_interval(placement_.shared), [this] { send_heartbeats(); });
    for (std::size_t index = 0; index < hosts_.size(); ++index) {
      Remote& host = hosts_[index];
      if (host.ssh->heard() || context_.consoles.is_full()) host.missed_heartbeats = 0;
      if (!host.ssh->running() || ++host.missed_heartbeats <= kMostMissed) continue;
      lose(index,
           Error(fmt::format(
                     "lost {}: no heartbeat through ssh for {} (--heartbeat_timeout); its "
                     "launcher is frozen, or the network is down",
                     name(index),
                     text::duration(placement_.shared.options.machines.heartbeat_timeout.value)),
                 kExitTimeout));
      host.ssh->signal(SIGKILL, /*group=*/true);
    }
    send_all(Heartbeat{});
  }

  /// ssh stays for as long as a process that a login script started holds its streams.
  void close_finished() {
    constexpr double kTimeToExit = 1;
    std::vector<Downlink*> finished;
    for (const Remote& host : hosts_) {
      if (host.ssh->finished()) finished.push_back(host.ssh.get());
    }
    linger_.start(kTimeToExit, [this, finished] {
      for (const Downlink* ssh : finished) ssh->signal(SIGKILL, /*group=*/true);
      close_finished();
    });
  }

  void exited(std::size_t index, const ExitStatus& status) {
    Remote& host = hosts_[index];
    if (state_.phase() == JobState::Phase::leaving || host.dropped) return;
    if (!host.ssh->greeted()) {
      if (status.code != kSshFailed || !was_dropped(host.ssh->complaints()) ||
          host.tries == kMostTries) {
        return lose(index, connection_error(name(index), *host.ssh, status));
      }
      host.dial_at = now() + std::min(kTick * (1 << host.tries), kDiallingTime);
      return;
    }
    if (!host.has_result) {
      lose(index,
           Error(fmt::format("lost {}: {} {}", name(index),
                             status.signal != 0 || status.code == kSshFailed ? "its connection"
                                                                             : "its launcher",
                             status.code == kSshFailed ? "was closed" : status.describe()),
                 kExitTimeout));
    }
    if (host.dropped) return;
    // The first has the job's result, and the store without which the others cannot go on.
    if (index == 0 && can_spare_hosts() && !meeting()) state_.exited();
    if (state_.phase() != JobState::Phase::running || ++ended_ < hosts_.size()) return;
    linger_.cancel();
    auto children =
        hosts_ | std::views::transform([](Remote& each) -> Child& { return *each.ssh; });
    finish_output(children);
    state_.ended();
  }

  int least() const {
    const config::MachineOptions& machines = placement_.shared.options.machines;
    return machines.min_machines > 0 ? machines.min_machines : machines.count.value;
  }
  bool can_spare_hosts() const { return least() < std::ssize(hosts_); }

  /// Once the launchers run, it is for them to say whether the job goes on.
  void lose(std::size_t index, const Error& error) {
    if (index == 0 || !can_spare_hosts()) return fail(error);
    if (!meeting()) return log::debug(error.what());
    Remote& host = hosts_[index];
    if (std::exchange(host.dropped, true)) return;
    if (static_cast<int>(hosts_.size() - ++ended_) < least()) return fail(error);
    log::warn(fmt::format("the job does without {}: {}", name(index), error.what()));
    ready_ -= std::exchange(host.ready, std::nullopt).has_value();
    host.ssh->signal(SIGKILL, /*group=*/true);
    start_if_ready();
  }

  /// The first error is the cause, unless a stop signal was.
  void fail(const Error& error) {
    if (meeting()) {
      std::erase_if(held_, [](const auto& held) { return held.first.first == log::Level::info; });
      show_held_messages();
      return state_.broke(error);
    }
    if (state_.phase() != JobState::Phase::running) return;
    log::debug(error.what());
    if (result_ || stopped_by_signal_) return;
    result_ = {error.exit_code(), error.what()};
    state_.failed(false);
  }

  const Context& context_;
  JobState& state_;
  const plan::Placement& placement_;
  std::vector<Remote> hosts_;
  Timer timer_;
  Timer linger_;

  double began_ = now();
  double remind_at_ = began_ + 4;
  std::size_t ready_ = 0;
  std::size_t ended_ = 0;
  std::map<std::pair<log::Level, std::string>, text::Strings, std::greater<>> held_;
  std::map<int, Inquiry> inquiries_;
  int inquiries_made_ = 0;
  bool stopped_by_signal_ = false;
  std::optional<Result> result_;
};

}  // namespace

std::unique_ptr<Workload> ssh_launchers(const Context& context, const plan::Placement& placement) {
  return std::make_unique<SshLaunchers>(context, placement);
}

}  // namespace accel::supervise
