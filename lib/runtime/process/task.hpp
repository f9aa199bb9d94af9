// What Linux tells about a thread of this process.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>

#include "base/os/fd.hpp"

namespace accel::detail {

/// The number that a line gives after `label`, in one of the files that /proc has for a thread.
inline std::optional<std::uint64_t> task_figure(pid_t thread, const std::string& file,
                                                const std::string& label, int base = 10) {
  const auto text = read_file("/proc/self/task/" + std::to_string(thread) + "/" + file);
  const auto line = text ? text->find("\n" + label) : std::string::npos;
  if (line == std::string::npos) return std::nullopt;
  return std::strtoull(text->c_str() + line + 1 + label.size(), nullptr, base);
}

/// Linux's number for a thread's CPU clock, which pthread_getcpuclockid gives only for a pthread_t.
inline clockid_t cpu_clock_of(pid_t thread) {
  constexpr clockid_t kThreadRunTime = 6;
  return ~thread * 8 | kThreadRunTime;
}

}  // namespace accel::detail
