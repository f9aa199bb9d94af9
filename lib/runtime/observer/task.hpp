// Reads what Linux knows about a thread of this process.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>

#include "base/os/fd.hpp"

namespace accel::detail {

/// Returns the number that follows `label` at the start of a line of /proc/self/task/THREAD/FILE.
inline std::optional<std::uint64_t> read_task_number(pid_t thread, const std::string& file,
                                                     const std::string& label, int base = 10) {
  const auto text = read_file("/proc/self/task/" + std::to_string(thread) + "/" + file);
  const auto line = text ? text->find("\n" + label) : std::string::npos;
  if (line == std::string::npos) return std::nullopt;
  return std::strtoull(text->c_str() + line + 1 + label.size(), nullptr, base);
}

/// Returns the id of a thread's CPU-time clock, in Linux's encoding. pthread_getcpuclockid does the
/// same, but needs a pthread_t, and here only the kernel's thread id is known.
inline clockid_t cpu_clock_of(pid_t thread) {
  constexpr clockid_t kThreadRunTime = 6;
  return ~thread * 8 | kThreadRunTime;
}

}  // namespace accel::detail
