#include "driver.hpp"

#include <cuda.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <map>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "kernels.hpp"

namespace standin {
namespace {

std::atomic<pid_t> started_in = 0;
std::atomic<cudaError_t> fault = cudaSuccess;
std::array<std::atomic<bool>, kMostDevices> has_context;
thread_local int chosen_device = 0;
thread_local bool thread_has_context = false;
thread_local cudaError_t thread_error = cudaSuccess;

/// The list ends at the first entry that is neither a device's number nor the start of its UUID.
std::vector<int> read_visible_devices() {
  const char* count = std::getenv("FAKE_NVML_GPUS");
  const int installed = count ? std::stoi(count) : 2;
  std::map<std::string, int> names;
  std::string all;
  for (int index = 0; index < installed; ++index) {
    names[std::to_string(index)] = names["GPU-0000000" + std::to_string(index)] = index;
    all += std::to_string(index) + ",";
  }
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  std::istringstream entries(list ? list : all);
  std::vector<int> visible;
  for (std::string entry; std::getline(entries, entry, ',');) {
    const auto found = names.find(entry.substr(0, std::string_view("GPU-00000000").size()));
    if (found == names.end()) break;
    visible.push_back(found->second);
  }
  return visible;
}

/// CUDA reads the variable once, so a program that changes it after its first call is too late.
const std::vector<int>& visible_devices() {
  static const auto& devices = *new std::vector(read_visible_devices());
  return devices;
}

}  // namespace

cudaError_t call(const std::function<void()>& body) {
  try {
    pid_t owner = 0;
    if (!started_in.compare_exchange_strong(owner, getpid()) && owner != getpid())
      throw Error{cudaErrorInitializationError};
    if (visible_devices().empty()) throw Error{cudaErrorNoDevice};
    body();
    return cudaSuccess;
  } catch (const Error& error) {
    if (error.code != cudaErrorNotReady) thread_error = error.code;
    return error.code;
  }
}

cudaError_t last_error(bool clear) {
  if (fault != cudaSuccess) return fault;
  return clear ? std::exchange(thread_error, cudaSuccess) : thread_error;
}

int device_count() { return static_cast<int>(visible_devices().size()); }

int physical_index(int device) {
  if (device < 0 || device >= device_count()) throw Error{cudaErrorInvalidDevice};
  return visible_devices()[device];
}

std::array<char, 16> uuid_of(int device) {
  return {0, 0, 0, static_cast<char>(physical_index(device)), '\xfa', '\x4e'};
}

int current_device() { return chosen_device; }

void set_device(int device) {
  physical_index(device);
  chosen_device = device;
  use_context();
}

int use_context() {
  thread_has_context = true;
  if (!has_context[chosen_device].exchange(true)) load_cpu_kernels();
  return chosen_device;
}

void set_fault(cudaError_t code) { fault = code; }

void throw_if_faulted() {
  if (fault != cudaSuccess) throw Error{fault};
}

void spin_until(const std::function<bool()>& done) {
  while (!done() && fault == cudaSuccess) sched_yield();
  throw_if_faulted();
}

}  // namespace standin

// The calls that torch and accel make straight to libcuda.so.1. The two sets of error codes agree.

using namespace standin;

CUresult cuInit(unsigned) {
  return static_cast<CUresult>(call([] {}));
}

CUresult cuDeviceGetCount(int* count) { return static_cast<CUresult>(cudaGetDeviceCount(count)); }

CUresult cuDeviceGet(CUdevice* device, int number) {
  *device = number;
  return static_cast<CUresult>(call([&] { physical_index(number); }));
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  *flags = 0;
  *active = has_context.at(device);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = reinterpret_cast<CUcontext>(&has_context.at(device));
  has_context.at(device) = true;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = nullptr;
  return thread_has_context ? cuDevicePrimaryCtxRetain(context, chosen_device) : CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  const auto device = reinterpret_cast<std::atomic<bool>*>(context) - has_context.data();
  return static_cast<CUresult>(cudaSetDevice(static_cast<int>(device)));
}
