// A stand-in for libnvidia-ml.so.1, shaped by the environment:
//   FAKE_NVML_GPUS     how many GPUs (2)         FAKE_NVML_NAME    their name
//   FAKE_NVML_COMPUTE  compute capability (8.0)  FAKE_NVML_DRIVER  the driver's version
//   FAKE_NVML_FAIL     nvmlInit's error code     FAKE_NVML_HANG    if set, nvmlInit never returns
//   FAKE_NVML_LOST     if set, a query of the load never returns
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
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

/// Laid out as nvmlPciInfo_t.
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
  return 0;
}

int nvmlDeviceGetName(Device, char* buffer, unsigned size) {
  return copy(setting("FAKE_NVML_NAME", "NVIDIA A100-SXM4-80GB"), buffer, size);
}

int nvmlDeviceGetUUID(Device device, char* buffer, unsigned size) {
  return copy("GPU-0000000" + std::to_string(device - 1) + "-fa4e", buffer, size);
}

int nvmlDeviceGetCudaComputeCapability(Device, int* major, int* minor) {
  const std::string capability = setting("FAKE_NVML_COMPUTE", "8.0");
  *major = std::stoi(capability);
  *minor = capability.back() - '0';
  return 0;
}

int nvmlDeviceGetMemoryInfo(Device device, unsigned long long* total_free_used) {
  total_free_used[0] = 80ULL << 30;
  total_free_used[2] = device << 30;
  total_free_used[1] = total_free_used[0] - total_free_used[2];
  return 0;
}

int nvmlDeviceGetUtilizationRates(Device device, unsigned* gpu_and_memory) {
  while (std::getenv("FAKE_NVML_LOST")) pause();
  gpu_and_memory[0] = 10 * device;
  return 0;
}

int nvmlDeviceGetPciInfo_v3(Device device, PciInfo* info) {
  return copy("00000000:0" + std::to_string(device) + ":00.0", info->bus_id, sizeof info->bus_id);
}

}  // extern "C"
