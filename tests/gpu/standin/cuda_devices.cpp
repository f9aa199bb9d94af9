// The CUDA runtime's calls for devices and errors. Each device poses as an A100.
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>

#include "driver.hpp"

using namespace standin;

cudaError_t cudaGetLastError() { return last_error(/*clear=*/true); }
cudaError_t cudaPeekAtLastError() { return last_error(/*clear=*/false); }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* result) {
  // torch insists on finding many functions that it then never calls.
  const auto unsupported = +[] { return cudaErrorNotSupported; };
  *function = dlsym(RTLD_DEFAULT, name);
  if (!*function) *function = reinterpret_cast<void*>(unsupported);
  if (result) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 0;
  return call([&] { *count = device_count(); });
}

cudaError_t cudaGetDevice(int* device) {
  return call([&] { *device = current_device(); });
}

cudaError_t cudaSetDevice(int device) {
  return call([&] { set_device(device); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return call([&] {
    cudaDeviceProp found{.name = "NVIDIA A100 stand-in"};
    std::ranges::copy(uuid_of(device), found.uuid.bytes);
    found.pciBusID = physical_index(device) + 1;
    found.major = 8;
    found.totalGlobalMem = kDeviceMemory;
    found.multiProcessorCount = 108;
    found.warpSize = 32;
    found.maxThreadsPerBlock = 1024;
    found.maxThreadsPerMultiProcessor = 2048;
    found.maxBlocksPerMultiProcessor = 32;
    found.regsPerMultiprocessor = found.regsPerBlock = 65536;
    found.sharedMemPerBlock = 48 << 10;
    found.sharedMemPerBlockOptin = found.sharedMemPerMultiprocessor = 163 << 10;
    std::ranges::fill(found.maxThreadsDim, 1024);
    std::ranges::fill(found.maxGridSize, 65535);
    *properties = found;
  });
}

/// Counts are 1, and features are present.
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  return call([&] { *value = attribute == cudaDevAttrComputeCapabilityMajor ? 8 : 1; });
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int device) {
  return call([&] { std::snprintf(text, size, "0000:%02x:00.0", physical_index(device) + 1); });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return call([&] { std::tie(*least, *greatest) = std::pair(0, -3); });
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) {
  return call([&] { *can = 0; });
}
