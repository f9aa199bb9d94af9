#include "observer/heartbeat_meter.hpp"

#include <unistd.h>

#include <ctime>
#include <utility>

#include "observer/task.hpp"
#include "process/activity.hpp"

namespace accel::detail {
namespace {

/// A process counts as idle if its background threads use less than this share of one core.
constexpr double kIdleShare = 0.05;
/// CPU time that an idle process may use on top of kIdleShare. Two measurements may be so close
/// together that any noise would exceed that share.
constexpr std::chrono::milliseconds kNoise{1};

std::chrono::nanoseconds read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

HeartbeatMeter::Reading HeartbeatMeter::read() {
  const pid_t main = getpid();
  const Activity activity = current_activity();
  const auto own_cpu = read_clock(CLOCK_THREAD_CPUTIME_ID);
  const auto all_cpu = read_clock(CLOCK_PROCESS_CPUTIME_ID);
  return {.progress = activity.progress,
          .waiting = activity.waiting(),
          .main_waiting = activity.waiting() && activity.caller == main,
          .main_writes = read_task_number(main, "io", "syscw:").value_or(0),
          .time = read_clock(CLOCK_MONOTONIC),
          .main_cpu = read_clock(cpu_clock_of(main)),
          .process_cpu = all_cpu - own_cpu};
}

protocol::Heartbeat HeartbeatMeter::take() {
  const Reading now = read();
  const Reading before = std::exchange(last_, now);
  const bool main_slept = std::exchange(excused_, false) || now.main_cpu == before.main_cpu;
  const auto used = now.process_cpu - before.process_cpu;
  const bool idle = main_slept && used < kIdleShare * (now.time - before.time) + kNoise;
  const bool same_wait = before.main_waiting && now.main_waiting && before.progress == now.progress;
  return {.progress = now.progress,
          .waiting = now.waiting,
          .stalled = now.main_writes == before.main_writes && (same_wait || idle)};
}

}  // namespace accel::detail
