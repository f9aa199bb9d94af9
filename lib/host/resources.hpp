// Reads the limits that the kernel and cgroups put on this process's CPUs and memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace accel::host {

/// The cgroups of this process, in cgroup version 1 or 2. Tests pass a `root` to put before every
/// path.
class Cgroup {
 public:
  explicit Cgroup(std::string root = "") : root_(std::move(root)) {}

  /// Returns the lowest CPU quota of this group and its ancestors, in cores; nullopt if there is no
  /// quota.
  std::optional<double> cpu_quota() const;
  std::optional<std::uint64_t> memory_limit() const;
  /// Returns how many more bytes the group can take, if its file cache is dropped for them.
  std::optional<std::uint64_t> memory_left() const;
  /// Returns how many of the group's processes the kernel's out-of-memory killer has killed.
  std::optional<std::uint64_t> oom_kills() const;

 private:
  /// Returns the group's folder for `controller`, followed by the folders of its ancestors.
  std::vector<std::string> folders(std::string_view controller) const;

  std::string root_;
};

/// Returns the logical CPUs in the affinity mask of process `pid`, where 0 means this process.
std::vector<int> allowed_cpus(int pid = 0);

/// Returns the number of `allowed_cpus(pid)`, capped by this process's cgroup quota. The result is
/// at least 1.
int usable_cores(int pid = 0);

/// Returns the seconds for which this process's `allowed_cpus` have been idle since the boot.
double idle_seconds();

/// Returns how many more bytes this process can take, on this machine and within its cgroup.
std::optional<std::uint64_t> available_memory();

struct Space {
  std::uint64_t total = 0;
  std::uint64_t free = 0;
};

/// Returns the total and the free size of /dev/shm, in bytes.
std::optional<Space> shared_memory();

}  // namespace accel::host
