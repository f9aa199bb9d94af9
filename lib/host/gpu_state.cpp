#include "host/gpu_state.hpp"

#include <algorithm>
#include <array>
#include <span>

#include <fmt/format.h>

namespace accel::host {

std::string GpuState::hardware_fault() const {
  if (lost) return "is lost: it has fallen off the bus, or needs a reset (see dmesg for its Xid)";
  if (ecc_errors <= 0) return "";
  return fmt::format("has had {} since its driver was loaded",
                     text::count(ecc_errors, "uncorrected ECC error"));
}

std::string GpuState::foreign_memory_use(const std::vector<int>& own, std::int64_t before) const {
  std::int64_t foreign = 0;
  std::vector<int> pids;
  for (const User& user : users) {
    if (std::ranges::count(own, user.pid) > 0) continue;
    foreign += user.memory;
    pids.push_back(user.pid);
  }
  // Inside a container NVML lists no outside processes, so use the memory that was taken before the
  // job started.
  if (users.empty()) foreign = std::min(memory, before);
  if (capacity <= 0 || foreign < capacity / 4) return "";
  return fmt::format("has {} of its {} taken by {}{}", text::bytes(foreign), text::bytes(capacity),
                     pids.size() > 1 ? "other processes" : "another process",
                     pids.empty() ? "" : " (pid " + text::ranges(pids) + ")");
}

GpuState read_gpu_state(const Nvml& nvml, int index) {
  constexpr int kUncorrected = 1, kSinceLoading = 0;
  GpuState state;
  const auto ask = [&](const char* name, auto... arguments) {
    const int status = nvml.call(name, arguments...);
    state.lost |= status == Nvml::kGpuIsLost || status == Nvml::kResetRequired;
    return status == 0;
  };
  Nvml::Device device = nullptr;
  if (!ask("nvmlDeviceGetHandleByIndex_v2", static_cast<unsigned>(index), &device)) return state;
  if (Nvml::Utilization use{}; ask("nvmlDeviceGetUtilizationRates", device, &use))
    state.busy = use.gpu / 100.0;
  if (Nvml::Memory memory{}; ask("nvmlDeviceGetMemoryInfo", device, &memory)) {
    state.memory = static_cast<std::int64_t>(memory.used);
    state.capacity = static_cast<std::int64_t>(memory.total);
  }
  if (unsigned long long count = 0;
      ask("nvmlDeviceGetTotalEccErrors", device, kUncorrected, kSinceLoading, &count)) {
    state.ecc_errors = static_cast<std::int64_t>(count);
  }
  std::array<Nvml::Process, 256> processes{};
  unsigned count = processes.size();
  if (!ask("nvmlDeviceGetComputeRunningProcesses_v3", device, &count, processes.data())) count = 0;
  for (const Nvml::Process& process : std::span(processes).first(count)) {
    // Skip a process whose memory use is unknown. NVML then sets all bits, which is -1 here.
    const auto memory = static_cast<std::int64_t>(process.memory);
    if (memory >= 0) state.users.push_back({static_cast<int>(process.pid), memory});
  }
  return state;
}

}  // namespace accel::host
