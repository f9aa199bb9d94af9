#include "supervise/uplink.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <csignal>
#include <utility>

#include "plan/plan.hpp"

namespace accel::supervise {

Uplink::Uplink() {
  const char* variable = std::getenv(plan::kRemoteVariable);
  const auto job = message::decode<plan::RemoteJob>(variable ? variable : await_line(60));
  if (!job) throw Error("the hosts have different versions of accel; install the same on each");
  job_ = *job;
  unsetenv(plan::kRemoteVariable);
  if (!through_ssh()) return;
  log_.emplace(log::diversion, [this](log::Level level, std::string_view text) {
    send(reply::Log{level, std::string(text)});
  });
  // A launcher that was stopped must wake to see that sshd is gone.
  prctl(PR_SET_PDEATHSIG, SIGCONT);
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) write_all(fd, marker_of(job_) + "\n");
}

void Uplink::send(const Reply& reply) const {
  log::console(marker_of(job_) + message::encode(reply) + "\n");
}

void Uplink::report(const Result& result) const {
  if (through_ssh()) {
    if (log::file && !result.text.empty()) log::file(result.text + "\n");
    return send(result);
  }
  show(result);
  if (!result.restartable) send(Result{.exit_code = result.exit_code, .judged = result.judged});
}

void Uplink::await_start(plan::ClusterSpec& cluster) {
  port_ = reserve_port(0).value();
  const char* connection = std::getenv("SSH_CONNECTION");
  text::Strings ends = text::split(connection ? connection : "", " ");
  ends.resize(4);
  send(reply::Ready{port_.number, ends[0], ends[2]});

  const std::string line = await_line(job_.options.machines.join_timeout.value + 60);
  const auto start = std::get<order::Start>(message::decode<Order>(line).value());
  if (cluster.address.empty()) cluster.address = start.address;
  cluster.fixed_launchers = start.launchers;
  if (cluster.port == 0 && cluster.has_peers()) cluster.port = start.port;
  if (job_.options.machines.run_id.empty()) cluster.job_id = job_.token;
}

bool Uplink::read_more() {
  std::array<char, 16 << 10> chunk;
  const ssize_t got = read(STDIN_FILENO, chunk.data(), chunk.size());
  if (got > 0) received_.append(chunk.data(), got);
  return got > 0 || (got < 0 && (errno == EINTR || errno == EAGAIN));
}

std::optional<std::string> Uplink::take_line() {
  const std::size_t end = received_.find('\n');
  if (end == std::string::npos) return std::nullopt;
  std::string line = received_.substr(0, end);
  received_.erase(0, end + 1);
  return line;
}

// Nothing has started yet, so with nobody at the other end this process can simply die.
std::string Uplink::await_line(double seconds) {
  alarm(static_cast<unsigned>(std::min(std::ceil(seconds), 1e9)));
  std::optional<std::string> line;
  while (!(line = take_line())) {
    if (!read_more()) _exit(kExitFailure);
  }
  alarm(0);
  return *line;
}

Uplink::Listener::Listener(asio::io_context& io, Uplink& uplink, JobState& state,
                           Workload& workload)
    : uplink_(uplink),
      state_(state),
      workload_(workload),
      input_(io, Fd(checked(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), "cannot read orders"))),
      timer_(io) {
  if (uplink.through_ssh()) count_silence();
  take_orders();
}

void Uplink::Listener::take_orders() {
  while (const auto line = uplink_.take_line()) {
    missed_heartbeats_ = 0;
    const Order order = message::decode<Order>(*line).value_or(Heartbeat{});
    if (std::holds_alternative<Heartbeat>(order)) uplink_.send(Heartbeat{});
    if (const auto* signal = std::get_if<order::Signal>(&order)) state_.signalled(signal->number);
    if (const auto* wish = std::get_if<order::Describe>(&order)) {
      workload_.describe(wish->question, /*whole_job=*/false, state_.status(),
                         [&uplink = uplink_, serial = wish->serial](const auto& machines) {
                           uplink.send(reply::Description{serial, machines.front()});
                         });
    }
    if (std::holds_alternative<order::Abort>(order)) {
      state_.broke(Error("another host failed", kExitTimeout));
    }
  }
  input_.when_readable([this] {
    if (uplink_.read_more()) return take_orders();
    if (uplink_.through_ssh()) lose_connection("the ssh connection was closed");
  });
}

// Silence is counted in ticks, so time that this process spent suspended does not count.
void Uplink::Listener::count_silence() {
  constexpr int kMostMissed = 8;
  if (++missed_heartbeats_ > kMostMissed)
    return lose_connection("the ssh connection has fallen silent (--heartbeat_timeout)");
  timer_.start(heartbeat_interval(uplink_.job_), [this] { count_silence(); });
}

// The ranks are stopped as after a failure, so that they can save.
void Uplink::Listener::lose_connection(const std::string& why) {
  constexpr double kTimeToLeave = 30;
  if (std::exchange(lost_, true)) return;
  // Output to a silent connection never drains, and this launcher must not wait for it for ever.
  const config::SupervisionOptions& limits = uplink_.job_.options.supervision;
  timer_.start(limits.failure_grace + limits.shutdown_timeout + limits.hook_timeout + kTimeToLeave,
               [this] { state_.signalled(SIGKILL); });
  state_.broke(Error(why, kExitTimeout));
}

}  // namespace accel::supervise
