// What this process may use, as the kernel and its control groups limit it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace accel::host {

/// The control groups of this process, in version 1 or 2. `root` is put before every path.
class Cgroup {
 public:
  explicit Cgroup(std::string root = "") : root_(std::move(root)) {}

  /// The tightest quota from this group up, in cores.
  std::optional<double> cpu_quota() const;
  std::optional<std::uint64_t> memory_limit() const;
  /// How many of the group's processes the kernel has killed for lack of memory.
  std::optional<std::uint64_t> oom_kills() const;

 private:
  /// The group's folder for `controller`, then those of its ancestors.
  std::vector<std::string> folders(std::string_view controller) const;

  std::string root_;
};

/// The logical CPUs of the affinity mask, of this process or another.
std::vector<int> allowed_cpus(int pid = 0);

/// How many of those the cgroup's quota lets this process keep busy; at least one.
int usable_cores(int pid = 0);

struct Space {
  std::uint64_t total = 0;
  std::uint64_t free = 0;
};

/// The size of /dev/shm.
std::optional<Space> shared_memory();

}  // namespace accel::host
