// A stand-in for libnvidia-ml.so.1, and for libcuda.so.1's list of GPUs, shaped by the environment:
//   FAKE_NVML_GPUS     how many GPUs (2)         FAKE_NVML_NAME    their name
//   FAKE_NVML_COMPUTE  compute capability (8.0)  FAKE_NVML_DRIVER  the driver's version
//   FAKE_NVML_FAIL     nvmlInit's error code     FAKE_NVML_HANG    if set, nvmlInit never returns
//   FAKE_NVML_LOST     if set, a query of the load never returns
//   FAKE_NVML_FASTEST  the index of a GPU of another model, which CUDA swaps with number 0
//   FAKE_NVML_STATE    a folder whose files give GPU N's state as it changes: N.lost, if it exists;
//                      N.ecc, a count; N.used, in GiB; and N.pid, the process that uses those
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <string>

namespace {

std::string setting(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value ? value : fallback;
}

int copy(const std::string& text, char* buffer, unsigned size) {
  std::snprintf(buffer, size, "%s", text.c_str());
  return 0;
}

std::optional<unsigned long long> state_of(std::uintptr_t device, const char* fact) {
  std::ifstream file(setting("FAKE_NVML_STATE", "/absent") + "/" + std::to_string(device - 1) +
                     "." + fact);
  if (!file) return std::nullopt;
  unsigned long long number = 0;
  file >> number;
  return number;
}

/// Has the same layout as NVML's nvmlProcessInfo_t.
struct ProcessInfo {
  unsigned pid;
  unsigned long long memory;
  unsigned gpu_instance, compute_instance;
};

/// Has the same layout as NVML's nvmlPciInfo_t.
struct PciInfo {
  char legacy_bus_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char bus_id[32];
};

}  // namespace

extern "C" {

using Device = std::uintptr_t;

int nvmlInit_v2() {
  while (std::getenv("FAKE_NVML_HANG")) pause();
  return std::stoi(setting("FAKE_NVML_FAIL", "0"));
}

/// torch calls nvmlInit_v2 by this older name.
int nvmlInit() { return nvmlInit_v2(); }

int nvmlShutdown() { return 0; }

const char* nvmlErrorString(int) { return "Driver/library version mismatch"; }

int nvmlSystemGetDriverVersion(char* buffer, unsigned size) {
  return copy(setting("FAKE_NVML_DRIVER", "570.86.10"), buffer, size);
}

int nvmlSystemGetCudaDriverVersion(int* version) {
  *version = 12080;
  return 0;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = std::stoi(setting("FAKE_NVML_GPUS", "2"));
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device* device) {
  *device = index + 1;
  constexpr int kGpuIsLost = 15;
  return state_of(*device, "lost") ? kGpuIsLost : 0;
}

int nvmlDeviceGetName(Device device, char* buffer, unsigned size) {
  if (setting("FAKE_NVML_FASTEST", "") == std::to_string(device - 1))
    return copy("NVIDIA H100 80GB HBM3", buffer, size);
  return copy(setting("FAKE_NVML_NAME", "NVIDIA A100-SXM4-80GB"), buffer, size);
}

int nvmlDeviceGetUUID(Device device, char* buffer, unsigned size) {
  return copy("GPU-0000000" + std::to_string(device - 1) + "-fa4e-0000-0000-000000000000", buffer,
              size);
}

int nvmlDeviceGetCudaComputeCapability(Device, int* major, int* minor) {
  const std::string capability = setting("FAKE_NVML_COMPUTE", "8.0");
  *major = std::stoi(capability);
  *minor = capability.back() - '0';
  return 0;
}

int nvmlDeviceGetMemoryInfo(Device device, unsigned long long* total_free_used) {
  total_free_used[0] = 80ULL << 30;
  total_free_used[2] = state_of(device, "used").value_or(device) << 30;
  total_free_used[1] = total_free_used[0] - total_free_used[2];
  return 0;
}

int nvmlDeviceGetUtilizationRates(Device device, unsigned* gpu_and_memory) {
  while (std::getenv("FAKE_NVML_LOST")) pause();
  gpu_and_memory[0] = 10 * device;
  return 0;
}

int nvmlDeviceGetTotalEccErrors(Device device, int kind, int /*counter*/,
                                unsigned long long* count) {
  constexpr int kUncorrected = 1, kCorrectedOnes = 1000;
  *count = kind == kUncorrected ? state_of(device, "ecc").value_or(0) : kCorrectedOnes;
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device device, unsigned* count, ProcessInfo* users) {
  const auto pid = state_of(device, "pid");
  *count = pid.has_value();
  if (pid) users[0] = {static_cast<unsigned>(*pid), state_of(device, "used").value_or(0) << 30};
  return 0;
}

int nvmlDeviceGetPciInfo_v3(Device device, PciInfo* info) {
  return copy("00000000:0" + std::to_string(device) + ":00.0", info->bus_id, sizeof info->bus_id);
}

int cuInit(unsigned) { return 0; }

int cuDeviceGetCount(int* count) {
  *count = std::stoi(setting("FAKE_NVML_GPUS", "2"));
  return 0;
}

int cuDeviceGet(int* index, int number) {
  const int fastest = std::stoi(setting("FAKE_NVML_FASTEST", "0"));
  *index = number == 0 ? fastest : number == fastest ? 0 : number;
  return 0;
}

int cuDeviceGetUuid(unsigned char* uuid, int index) {
  std::fill_n(uuid, 16, 0);
  uuid[3] = index;
  uuid[4] = 0xfa;
  uuid[5] = 0x4e;
  return 0;
}

}  // extern "C"
