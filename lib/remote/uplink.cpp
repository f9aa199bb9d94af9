#include "remote/uplink.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <csignal>
#include <utility>

#include "plan/plan.hpp"

namespace accel::remote {

/// Reads from stdin the messages of the accel that started this one through ssh or mpirun. It
/// answers pings, passes signals and aborts to the JobState and what is typed at a debugger's
/// prompt to the Switchboard, and gives the rest to `handler`.
class Uplink::Listener {
 public:
  Listener(Uplink& uplink, const supervise::Context& context, protocol::Handler handler)
      : uplink_(uplink),
        state_(context.state),
        switchboard_(context.switchboard),
        handler_(std::move(handler)),
        channel_(context.io, std::bind_front(&Uplink::send_line, &uplink),
                 std::bind_front(&Listener::handle, this)),
        reader_(
            context.io, Fd(checked(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), "cannot read stdin")),
            kLongestLine,
            [this](std::string_view line) {
              channel_.receive(std::exchange(uplink_.unread_, {}) += line);
            },
            [this] { lose_connection("the ssh connection was closed"); }),
        timer_(context.io) {
    if (uplink.through_ssh()) {
      count_silence();
      viewing_ = switchboard_.connect_viewer(std::bind_front(&protocol::Channel::send, &channel_));
    }
    while (text::contains(uplink.unread_, "\n")) channel_.receive(uplink.await_line(0));
  }

 private:
  static constexpr std::size_t kLongestLine = 1 << 20;

  void handle(const protocol::Envelope& message, const protocol::OnReply& reply) {
    missed_pings_ = 0;
    if (message.type == protocol::Ping::kType) {
      reply(protocol::to_body(protocol::Ping::Reply{}));
    } else if (message.type == protocol::Abort::kType) {
      state_.aborted(Error("another host failed", kExitTimeout));
    } else if (const auto signal = protocol::unwrap<protocol::Signal>(message)) {
      state_.signalled(signal->number);
    } else if (!uplink_.through_ssh() || !switchboard_.deliver(message, reply)) {
      handler_(message, reply);
    }
  }

  // Gives up on the ssh connection after several ping intervals without a message. Counting
  // intervals instead of seconds leaves out any time for which this process was suspended.
  void count_silence() {
    constexpr int kMostMissed = 8;
    if (++missed_pings_ > kMostMissed)
      return lose_connection("the ssh connection has fallen silent (--heartbeat_timeout)");
    timer_.start(ping_interval(uplink_.job_), [this] { count_silence(); });
  }

  // When the ssh connection is lost, the ranks are stopped as after a failure instead of being
  // killed, so that they can finish saving a checkpoint.
  void lose_connection(const std::string& why) {
    if (!uplink_.through_ssh() || std::exchange(lost_, true)) return;
    limit_shutdown();
    state_.aborted(Error(why, kExitTimeout));
  }

  // Writing to a dead connection can block for ever, so force an exit if the orderly shutdown takes
  // longer than all its timeouts together.
  void limit_shutdown() {
    constexpr double kTimeToLeave = 30;
    const config::SupervisionOptions& limits = uplink_.job_.options.supervision;
    timer_.start(
        limits.failure_grace + limits.shutdown_timeout + limits.hook_timeout + kTimeToLeave,
        [this] { state_.waits_for_save() ? limit_shutdown() : state_.signalled(SIGKILL); });
  }

  Uplink& uplink_;
  supervise::JobState& state_;
  supervise::Switchboard& switchboard_;
  protocol::Handler handler_;
  protocol::Channel channel_;
  LineReader reader_;
  Timer timer_;
  supervise::Switchboard::Connection viewing_;
  int missed_pings_ = 0;
  bool lost_ = false;
};

Uplink::Uplink() {
  const char* variable = std::getenv(plan::kRemoteVariable);
  const auto job = job_in(variable ? variable : await_line(60));
  if (!job) throw Error("the hosts have different versions of accel; install the same on each");
  job_ = *job;
  unsetenv(plan::kRemoteVariable);
  if (!through_ssh()) return;
  log_.emplace(log::diversion, [this](log::Level level, std::string_view text) {
    send(protocol::LogLine{level, std::string(text)});
  });
  // If this process is suspended when sshd dies, SIGCONT wakes it to notice the lost connection.
  prctl(PR_SET_PDEATHSIG, SIGCONT);
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) write_all(fd, marker_of(job_) + "\n");
}

void Uplink::await_start(plan::ClusterSpec& cluster) {
  has_input_ = through_ssh() || cluster.index == 0;  // mpirun gives its input to the first task.
  if (!through_ssh()) return;
  port_ = reserve_port(0).value();
  const char* connection = std::getenv("SSH_CONNECTION");
  text::Strings ends = text::split(connection ? connection : "", " ");
  ends.resize(4);
  send(protocol::HostReady{port_.number, ends[0], ends[2]});

  const std::string line = await_line(job_.options.machines.join_timeout.value + 60);
  const auto start = protocol::unwrap<protocol::Start>(protocol::decode(line).value()).value();
  if (cluster.address.empty()) cluster.address = start.address;
  cluster.fixed_launchers = start.launchers;
  if (cluster.port == 0 && cluster.has_peers()) cluster.port = start.port;
  if (job_.options.machines.run_id.empty()) cluster.run_id = job_.token;
}

// Blocks until a line arrives on stdin. No rank has started yet, so the process simply exits if
// stdin closes, and dies of SIGALRM if nothing comes within `seconds`.
std::string Uplink::await_line(double seconds) {
  alarm(static_cast<unsigned>(std::min(std::ceil(seconds), 1e9)));
  std::array<char, 16 << 10> chunk;
  while (!text::contains(unread_, "\n")) {
    const ssize_t got = read(STDIN_FILENO, chunk.data(), chunk.size());
    if (got == 0 || (got < 0 && errno != EINTR && errno != EAGAIN)) _exit(kExitFailure);
    unread_.append(chunk.data(), std::max<ssize_t>(got, 0));
  }
  alarm(0);
  std::string line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  return line;
}

std::shared_ptr<void> Uplink::listen(const supervise::Context& context,
                                     const protocol::Handler& handler) {
  return has_input_ ? std::make_shared<Listener>(*this, context, handler) : nullptr;
}

void Uplink::send_line(std::string_view line) const {
  log::console(fmt::format("{}{}\n", marker_of(job_), line));
}

// The accel at the other end cuts marked messages out of the stream again. So they are written raw,
// without the newline that `write` would insert into a rank's unfinished line.
void Uplink::write_log(supervise::Console& console, std::string_view line) const {
  line.starts_with(marker_of(job_)) || through_ssh() ? console.write_raw(line)
                                                     : console.write(nullptr, line);
}

void Uplink::say(log::Level level, const std::string& text) const {
  if (!through_ssh()) return log::say(level, text);
  if (log::file) log::file(text + "\n");
  send(protocol::LogLine{level, text, /*from_all=*/true});
}

void Uplink::report(const protocol::Report& report) const {
  constexpr std::size_t kLargestDetails = 256 << 10;
  if (through_ssh()) {
    if (log::file && !report.text.empty()) log::file(report.text + "\n");
    return send(with_fewer_ranks(report, kLargestDetails));
  }
  supervise::show(report);
  if (!report.restart.goes_on)
    send(protocol::Report{
        .result = report.result, .exit_code = report.exit_code, .attempt = report.attempt});
}

void Uplink::end_output(supervise::Consoles& consoles) const {
  if (!through_ssh()) return;
  consoles.out().write_raw(marker_of(job_) + "\n");
  consoles.err().write_raw(marker_of(job_) + "\n");
}

}  // namespace accel::remote
