#include "host/resources.hpp"

#include <sched.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/os/fd.hpp"
#include "base/text.hpp"

namespace accel::host {
namespace {

text::Strings words_of(const std::string& path) {
  return text::split(read_file(path).value_or(""), " \n");
}

std::optional<std::int64_t> positive(const text::Strings& words, std::size_t index) {
  const auto number = index < words.size() ? text::to_integer(words[index]) : std::nullopt;
  return number > 0 ? number : std::nullopt;
}

std::optional<std::int64_t> number_after(const text::Strings& words, std::string_view label) {
  const auto found = std::ranges::find(words, label);
  return words.end() - found > 1 ? text::to_integer(found[1]) : std::nullopt;
}

}  // namespace

std::vector<std::string> Cgroup::folders(std::string_view controller) const {
  std::string mount;
  std::string group;
  for (const std::string& line :
       text::split(read_file(root_ + "/proc/self/cgroup").value_or(""), "\n")) {
    const auto first = line.find(':');
    const auto second = line.find(':', first + 1);
    if (second == line.npos) continue;
    const text::Strings controllers = text::split(line.substr(first + 1, second - first - 1), ",");
    const bool version1 = std::ranges::count(controllers, controller) > 0;
    if (!version1 && !controllers.empty()) continue;
    mount = root_ + "/sys/fs/cgroup" + (version1 ? "/" + std::string(controller) : "");
    group = line.substr(second + 1);
    if (version1) break;
  }
  // List the group and all its ancestors. Inside a container the mount's root is often the group
  // itself, so the full path may not exist.
  std::vector<std::string> all;
  if (mount.empty()) return all;
  for (; group.size() > 1 && group.starts_with('/'); group.erase(group.rfind('/'))) {
    all.push_back(mount + group);
  }
  all.push_back(mount);
  return all;
}

std::optional<double> Cgroup::cpu_quota() const {
  std::optional<double> tightest;
  for (const std::string& folder : folders("cpu")) {
    const text::Strings both = words_of(folder + "/cpu.max");
    const auto quota = positive(both.empty() ? words_of(folder + "/cpu.cfs_quota_us") : both, 0);
    if (!quota) continue;
    const auto period =
        both.empty() ? positive(words_of(folder + "/cpu.cfs_period_us"), 0) : positive(both, 1);
    const double cores = static_cast<double>(*quota) / period.value_or(100'000);
    tightest = std::min(cores, tightest.value_or(cores));
  }
  return tightest;
}

std::optional<std::uint64_t> Cgroup::memory_limit() const {
  // cgroup v1 writes a huge number when there is no limit.
  constexpr std::int64_t kUnlimited = std::int64_t{1} << 60;
  std::int64_t tightest = kUnlimited;
  for (const std::string& folder : folders("memory")) {
    for (const char* file : {"/memory.max", "/memory.limit_in_bytes"}) {
      tightest = std::min(tightest, positive(words_of(folder + file), 0).value_or(kUnlimited));
    }
  }
  return tightest < kUnlimited ? std::optional<std::uint64_t>(tightest) : std::nullopt;
}

std::optional<std::uint64_t> Cgroup::memory_left() const {
  std::optional<std::uint64_t> least;
  for (const std::string& folder : folders("memory")) {
    for (const char* file : {"/memory.max", "/memory.limit_in_bytes"}) {
      std::optional<std::int64_t> left = positive(words_of(folder + file), 0);
      if (!left) continue;
      const text::Strings use = words_of(folder + "/memory.stat");
      const bool is_version1 = number_after(use, "total_rss").has_value();
      *left -= number_after(use, is_version1 ? "total_rss" : "anon").value_or(0) +
               number_after(use, is_version1 ? "total_shmem" : "shmem").value_or(0);
      least = std::min<std::uint64_t>(std::max<std::int64_t>(*left, 0), least.value_or(UINT64_MAX));
    }
  }
  return least;
}

std::optional<std::uint64_t> Cgroup::oom_kills() const {
  for (const std::string& folder : folders("memory")) {
    for (const char* file : {"/memory.events", "/memory.oom_control"}) {
      if (const auto kills = number_after(words_of(folder + file), "oom_kill")) return *kills;
    }
  }
  return std::nullopt;
}

std::vector<int> allowed_cpus(int pid) {
  std::array<cpu_set_t, 8> mask{};  // One cpu_set_t holds only 1,024 CPUs.
  std::vector<int> cpus;
  if (sched_getaffinity(pid, sizeof mask, mask.data()) != 0) return cpus;
  for (std::size_t cpu = 0; cpu < 8 * sizeof mask; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(static_cast<int>(cpu));
  }
  return cpus;
}

int usable_cores(int pid) {
  const auto cpus = static_cast<double>(allowed_cpus(pid).size());
  return std::max(1,
                  static_cast<int>(std::min(cpus, std::ceil(Cgroup().cpu_quota().value_or(cpus)))));
}

double idle_seconds() {
  constexpr std::size_t kIdle = 4, kWaitingForDisk = 5;
  const std::vector<int> allowed = allowed_cpus();
  std::int64_t ticks = 0;
  for (const std::string& line : text::split(read_file("/proc/stat").value_or(""), "\n")) {
    if (!line.starts_with("cpu")) break;
    const text::Strings words = text::split(line, " ");
    const auto cpu = text::to_integer(words[0].substr(3));
    if (!cpu || words.size() <= kWaitingForDisk || std::ranges::count(allowed, *cpu) == 0) continue;
    for (const std::size_t column : {kIdle, kWaitingForDisk})
      ticks += text::to_integer(words[column]).value_or(0);
  }
  return static_cast<double>(ticks) / static_cast<double>(sysconf(_SC_CLK_TCK));
}

std::optional<std::uint64_t> available_memory() {
  const auto kibibytes = number_after(words_of("/proc/meminfo"), "MemAvailable:");
  if (!kibibytes) return std::nullopt;
  return std::min<std::uint64_t>(*kibibytes << 10, Cgroup().memory_left().value_or(UINT64_MAX));
}

std::optional<Space> shared_memory() {
  struct statvfs disk{};
  if (statvfs("/dev/shm", &disk) != 0) return std::nullopt;
  return Space{disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize};
}

}  // namespace accel::host
