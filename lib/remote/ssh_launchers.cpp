// Runs a job on several hosts by starting a launcher, an accel that runs ranks, on each with ssh.
#include <algorithm>
#include <csignal>
#include <ranges>

#include <fmt/format.h>

#include "base/network.hpp"
#include "protocol/collect.hpp"
#include "remote/downlink.hpp"
#include "remote/launch.hpp"
#include "remote/remote_prompts.hpp"

namespace accel::remote {
namespace {

using supervise::Context;
using supervise::JobState;
using supervise::StopReason;

/// ssh exits with this code for its own errors, and otherwise with the remote command's code.
constexpr int kSshFailed = 255;
/// The limit on simultaneous logins. By default sshd starts to drop connections once 10 have not
/// yet logged in, and with a jump host, one sshd gets the connections to all hosts.
constexpr int kMostConnecting = 8;
/// A login that has taken more than this many seconds no longer counts towards kMostConnecting.
constexpr double kConnectingTime = 3;
constexpr int kMostTries = 8;
constexpr double kTick = 0.1;

/// True if ssh's stderr shows that the connection was dropped before the login. A busy sshd does
/// that at random, so another try may succeed.
bool was_dropped(std::string_view complaints) {
  const auto says = [&](std::string_view words) { return text::contains(complaints, words); };
  const bool final = says("open failed") || says("Permission denied") || says("ssh: ");
  return !final &&
         (says("exchange_identification") || says("Connection reset") || says("Connection closed"));
}

Error connection_error(const std::string& host, const Downlink& ssh, const ExitStatus& status) {
  std::string last_line = text::last_line(ssh.complaints());
  if (last_line.empty()) last_line = "ssh " + status.describe();
  if (status.code == kExitNotFound) {
    return Error(fmt::format("accel is not installed on {}; put it at the same path as here, or on "
                             "the PATH that ssh gets there",
                             host),
                 kExitNotFound);
  }
  if (status.code != kSshFailed) {
    return Error(fmt::format("accel does not start on {}: {}", host, last_line),
                 kExitNotExecutable);
  }
  return Error(
      fmt::format(
          "cannot reach {0}: {1}\n'ssh {0} true' must work without a password or any other prompt",
          host, last_line),
      kExitTimeout);
}

class SshLaunchers final : public supervise::Workload, supervise::Processes {
 public:
  SshLaunchers(const Context& context, const plan::Placement& placement)
      : context_(context),
        state_(context.state),
        placement_(placement),
        hosts_(placement_.launchers.size()),
        prompts_(context.switchboard, std::bind_front(&SshLaunchers::running_channels, this)),
        timer_(context.io),
        close_timer_(context.io) {}

  void prepare() override { connect_some(); }

  Processes& start() override {
    show_held_messages();
    const protocol::Start start{rendezvous_address(), hosts_.front().ready->free_port,
                                static_cast<int>(hosts_.size() - ended_)};
    log::debug("all hosts are ready; the first is at {}", start.address);
    send_all(start);
    ping();
    return *this;
  }

  void stop(int signal, StopReason reason) override {
    stopped_by_signal_ |= reason == StopReason::requested;
    if (signal == 0) return;
    reason == StopReason::requested ? pass_on(signal) : send_all(protocol::Abort{});
  }

  bool needs_time_to_save() override { return std::exchange(still_saving_, false); }

  // The accel on each host takes two SIGINTs as two presses of Ctrl-C, and kills its ranks.
  void kill() override {
    pass_on(SIGINT);
    pass_on(SIGINT);
  }

  // Killing ssh is enough: the accel on each host ends its ranks when its connection closes.
  void abandon() override {
    for (Remote& host : hosts_) {
      if (host.ssh) host.ssh->signal(SIGKILL, /*group=*/true);
    }
  }

  void pass_on(int signal) override { send_all(protocol::Signal{signal}); }

  std::string still_running() const override {
    return "the launcher on " + names([](const Remote& host) { return host.ssh->running(); });
  }

  void conclude(int stop_signal) override {
    state_.concluded(result_.value_or(supervise::stopped_by(stop_signal)));
  }

  void leave(const protocol::Report& /*why*/, const std::function<void()>& done) override {
    timer_.cancel();
    abandon();
    done();
  }

  void answer(const protocol::Envelope& request, const protocol::OnReply& reply) override {
    if (request.type != protocol::GetStatus::kType) return reply(nullptr);
    analysis::MachineStatus status = state_.status();
    if (is_connecting()) status.awaited = who_is_missing();
    reply(status);
  }

  void ask_others(const protocol::Envelope& request, double timeout,
                  const protocol::OnMachineReplies& then) override {
    std::vector<std::size_t> asked;
    for (std::size_t index = 0; index < hosts_.size(); ++index) {
      if (state_.phase() == JobState::Phase::running && hosts_[index].ssh->running())
        asked.push_back(index);
    }
    const auto take = protocol::collect<protocol::MachineReply>(asked.size(), then);
    for (std::size_t place = 0; const std::size_t index : asked) {
      hosts_[index].ssh->channel.request(
          request, timeout,
          [take, place = place++, host = placement_.launchers[index].host.host()](
              const protocol::Json& body) { take(place, {host, body}); });
    }
  }

 private:
  struct Remote {
    std::unique_ptr<Downlink> ssh;
    int tries = 0;
    double connect_at = 0;  ///< When ssh was last started for this host, or is to be started next.
    std::optional<protocol::HostReady> ready;
    bool has_result = false;
    /// True if the host failed before the start, and the job runs without it.
    bool dropped = false;
    int missed_pings = 0;
  };

  const std::string& name(std::size_t index) const { return placement_.launchers[index].host.name; }
  bool is_connecting() const { return state_.phase() == JobState::Phase::preparing; }

  std::string names(const std::function<bool(const Remote&)>& wanted) const {
    text::Strings found;
    for (std::size_t index = 0; index < hosts_.size(); ++index) {
      if (hosts_[index].ssh && wanted(hosts_[index])) found.push_back(name(index));
    }
    return text::list(found);
  }

  std::vector<protocol::Channel*> running_channels() const {
    std::vector<protocol::Channel*> channels;
    channels.reserve(hosts_.size());
    for (const Remote& host : hosts_) {
      const bool runs = state_.phase() == JobState::Phase::running && host.ssh->running();
      channels.push_back(runs ? &host.ssh->channel : nullptr);
    }
    return channels;
  }

  std::string awaited() const {
    return names([](const Remote& host) { return !host.ready && !host.dropped; });
  }

  std::string who_is_missing() const {
    return fmt::format("{} of {} hosts ready, waiting for {}", ready_, hosts_.size(), awaited());
  }

  /// Starts ssh for as many hosts as kMostConnecting allows. It repeats until all hosts are ready.
  void connect_some() {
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
    auto connecting = std::ranges::count_if(hosts_, [](const Remote& host) {
      return host.ssh && host.ssh->running() && !host.ssh->greeted() &&
             now() - host.connect_at < kConnectingTime;
    });
    for (std::size_t index = 0; index < hosts_.size() && connecting < kMostConnecting; ++index) {
      const Remote& host = hosts_[index];
      if (host.dropped || (host.ssh && host.ssh->running()) || now() < host.connect_at) continue;
      connect(index);
      ++connecting;
    }
    timer_.start(kTick, [this] { connect_some(); });
  }

  void connect(std::size_t index) {
    Remote& host = hosts_[index];
    log::debug("connecting to {}, try {}", name(index), ++host.tries);
    host.connect_at = now();
    host.ssh = std::make_unique<Downlink>(
        context_, index, placement_.shared, [this, index](const protocol::Envelope& event) {
          prompts_.handle(index, event);
          protocol::visit<protocol::HostReady, protocol::LogLine, protocol::Report,
                          protocol::StillSaving>(
              event, [&](const auto& message) { take(index, message); });
        });
    host.ssh->connect({placement_.launchers[index].argv, context_.inherited},
                      [this, index](ExitStatus status) { exited(index, status); });
    host.ssh->channel.send(run_job_message(placement_.job_of(index)));
  }

  void take(std::size_t index, const protocol::HostReady& ready) {
    if (!is_connecting() || hosts_[index].ready || hosts_[index].dropped) return;
    log::debug(name(index) + " is ready");
    // A launcher on this machine is started without ssh. The addresses that it reports are those of
    // the user's own ssh login, if any, so they are ignored.
    const bool remote = placement_.launchers[index].argv.front() == "ssh";
    hosts_[index].ready = remote ? ready : protocol::HostReady{ready.free_port};
    ++ready_;
    start_if_ready();
  }

  void take(std::size_t /*index*/, const protocol::StillSaving& /*event*/) { still_saving_ = true; }

  void start_if_ready() {
    ready_ + ended_ == hosts_.size() ? state_.ready() : timer_.start(0, [this] { connect_some(); });
  }

  void take(std::size_t index, const protocol::LogLine& line) {
    // A line that all launchers send is shown only once, from the first host.
    if (index != 0 && (line.from_all || line.level == log::Level::info)) return;
    if (is_connecting() && line.level != log::Level::debug) {
      held_[{line.level, line.text}].push_back(name(index));
    } else if (line.from_all || line.level == log::Level::info) {
      log::say(line.level, line.text);
    } else {
      log::say(line.level, on(name(index), line.text));
    }
  }

  void take(std::size_t index, const protocol::Report& report) {
    if (index == 0 && report.is_verdict()) context_.recorder.add(job::AttemptEnded{report});
    if (report.restart.goes_on) return index == 0 ? supervise::show(report) : void();
    hosts_[index].has_result = true;
    if (state_.phase() == JobState::Phase::running && !close_timer_.running()) close_finished();
    if (!report.is_verdict())
      return lose(index, Error(on(name(index), report.text), report.exit_code));
    // In an elastic job, a host other than the first may leave while the job goes on, so its report
    // must not become the job's result.
    if (index != 0 && can_spare_hosts()) return;
    if (!result_ || (result_->is_verdict() && index == 0)) result_ = report;
  }

  static std::string on(const std::string& hosts, const std::string& text) {
    return fmt::format("on {}: {}", hosts, text);
  }

  /// Shows the messages that the hosts logged while they planned: each message once, warnings
  /// first.
  void show_held_messages() {
    for (const auto& [message, hosts] : std::exchange(held_, {})) {
      const auto& [level, text] = message;
      const bool common = level == log::Level::info || hosts.size() == hosts_.size();
      log::say(level, common ? text : on(text::list(hosts), text));
    }
  }

  /// Returns the address at which the other hosts can reach the first host. Its name may be an
  /// alias in ssh's config, so this uses the address that its sshd saw. If the first host is this
  /// machine, this uses the address from which another host's sshd saw this machine connect.
  std::string rendezvous_address() const {
    const auto is_local = [](const Remote& host) {
      return !host.ready || host.ready->server_address.empty() ||
             is_loopback(host.ready->server_address);
    };
    if (!is_local(hosts_.front())) return hosts_.front().ready->server_address;
    const auto other = std::ranges::find_if_not(hosts_, is_local);
    return other == hosts_.end() ? "127.0.0.1" : other->ready->client_address;
  }

  void send_all(const auto& event) {
    for (Remote& host : hosts_) host.ssh->channel.send(protocol::wrap(event));
  }

  /// Pings all hosts, and gives up on those that have been silent for --heartbeat_timeout. The
  /// timeout is counted in pings, so time in which accel is suspended does not count. Neither does
  /// time in which the console is full, because accel reads nothing from the hosts then.
  void ping() {
    constexpr int kMostMissed = 10;
    timer_.start(ping_interval(placement_.shared), [this] { ping(); });
    for (std::size_t index = 0; index < hosts_.size(); ++index) {
      Remote& host = hosts_[index];
      if (host.ssh->take_activity() || context_.consoles.is_full()) host.missed_pings = 0;
      if (!host.ssh->running() || ++host.missed_pings <= kMostMissed) continue;
      lose(index,
           Error(fmt::format(
                     "lost {}: no heartbeat through ssh for {} (--heartbeat_timeout); its "
                     "launcher is frozen, or the network is down",
                     name(index),
                     text::duration(placement_.shared.options.machines.heartbeat_timeout.value)),
                 kExitTimeout));
      host.ssh->signal(SIGKILL, /*group=*/true);
    }
    // The replies are ignored, because any bytes from a host count as its heartbeat.
    for (Remote& host : hosts_)
      host.ssh->channel.request(wrap(protocol::Ping{}), 0, [](const auto&) {});
  }

  /// Ends each ssh whose job has finished. ssh would otherwise stay for as long as a process that a
  /// login script started holds its streams.
  void close_finished() {
    constexpr double kTimeToExit = 1;
    std::vector<Downlink*> finished;
    for (const Remote& host : hosts_) {
      if (host.ssh->finished()) finished.push_back(host.ssh.get());
    }
    close_timer_.start(kTimeToExit, [this, finished] {
      for (const Downlink* ssh : finished) ssh->signal(SIGKILL, /*group=*/true);
      close_finished();
    });
  }

  void exited(std::size_t index, const ExitStatus& status) {
    Remote& host = hosts_[index];
    prompts_.forget(index);
    if (state_.phase() == JobState::Phase::leaving || host.dropped) return;
    if (!host.ssh->greeted()) {
      if (status.code != kSshFailed || !was_dropped(host.ssh->complaints()) ||
          host.tries == kMostTries) {
        return lose(index, connection_error(name(index), *host.ssh, status));
      }
      host.connect_at = now() + std::min(kTick * (1 << host.tries), kConnectingTime);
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
    // The first host reports the job's result and runs the rendezvous store. The other hosts cannot
    // go on without it, so when it exits, start the timeout after which they are killed.
    if (index == 0 && can_spare_hosts() && !is_connecting()) state_.exited();
    if (state_.phase() != JobState::Phase::running || ++ended_ < hosts_.size()) return;
    close_timer_.cancel();
    auto children =
        hosts_ | std::views::transform([](Remote& each) -> supervise::Child& { return *each.ssh; });
    supervise::finish_output(children);
    state_.ended();
  }

  int min_machines() const {
    const config::MachineOptions& machines = placement_.shared.options.machines;
    return machines.min_machines > 0 ? machines.min_machines : machines.count.value;
  }
  bool can_spare_hosts() const { return min_machines() < std::ssize(hosts_); }

  /// Handles the loss of a host. The job fails unless it is elastic and the host is not the first.
  /// Before the start, an elastic job drops the host here; after it, the launchers decide whether
  /// to go on.
  void lose(std::size_t index, const Error& error) {
    if (index == 0 || !can_spare_hosts()) return fail(error);
    if (!is_connecting()) return log::debug(error.what());
    Remote& host = hosts_[index];
    if (std::exchange(host.dropped, true)) return;
    if (static_cast<int>(hosts_.size() - ++ended_) < min_machines()) return fail(error);
    log::warn("the job continues without {}: {}", name(index), error.what());
    ready_ -= std::exchange(host.ready, std::nullopt).has_value();
    host.ssh->signal(SIGKILL, /*group=*/true);
    start_if_ready();
  }

  /// Ends the job. The first error becomes its result, unless a stop signal came earlier.
  void fail(const Error& error) {
    if (is_connecting()) {
      std::erase_if(held_, [](const auto& held) { return held.first.first == log::Level::info; });
      show_held_messages();
      return state_.aborted(error);
    }
    if (state_.phase() != JobState::Phase::running) return;
    log::debug(error.what());
    if (result_ || stopped_by_signal_) return;
    result_ = protocol::report_of(error);
    state_.failed(false);
  }

  const Context& context_;
  JobState& state_;
  const plan::Placement& placement_;
  std::vector<Remote> hosts_;
  RemotePrompts prompts_;
  Timer timer_;
  Timer close_timer_;

  double began_ = now();
  double remind_at_ = began_ + 4;
  std::size_t ready_ = 0;  ///< The number of hosts that have planned their ranks.
  std::size_t ended_ = 0;  ///< The number of hosts that were dropped or whose ssh has exited.
  /// The messages that are held back until all hosts are ready, each with the hosts that sent it.
  std::map<std::pair<log::Level, std::string>, text::Strings, std::greater<>> held_;
  bool still_saving_ = false;  ///< True if a host has said so since the last shutdown timeout.
  bool stopped_by_signal_ = false;
  std::optional<protocol::Report> result_;
};

}  // namespace

std::unique_ptr<supervise::Workload> ssh_launchers(const Context& context,
                                                   const plan::Placement& placement) {
  return std::make_unique<SshLaunchers>(context, placement);
}

}  // namespace accel::remote
