// The CUDA runtime's calls for memory. A device's memory is ordinary memory of the process.
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <optional>

#include "driver.hpp"
#include "stream.hpp"

using namespace standin;

namespace {

constexpr int kPinnedHost = -1;

class Allocations {
 public:
  /// `device` may be kPinnedHost.
  char* allocate(std::size_t size, int device) {
    refuse_during_capture();
    if (size > free_on(device)) throw Error{cudaErrorMemoryAllocation};
    if (size == 0) return nullptr;
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) throw Error{cudaErrorMemoryAllocation};
    const std::lock_guard lock(mutex_);
    return blocks_.emplace(static_cast<char*>(start), Block{size, device}).first->first;
  }

  /// As on a real GPU, this waits for all of the device's work.
  void release(void* start) {
    refuse_during_capture();
    Stream::synchronize_device();
    const std::lock_guard lock(mutex_);
    if (const auto block = blocks_.extract(static_cast<char*>(start)))
      munmap(start, block.mapped().size);
  }

  std::size_t free_on(int device) {
    const std::lock_guard lock(mutex_);
    std::size_t left = kDeviceMemory;
    for (const auto& [start, block] : blocks_) left -= block.device == device ? block.size : 0;
    return left;
  }

  /// Empty for the host's pageable memory.
  std::optional<int> device_of(const void* pointer) {
    const auto* address = static_cast<const char*>(pointer);
    const std::lock_guard lock(mutex_);
    const auto found = blocks_.lower_bound(address);
    if (found == blocks_.end() || address >= found->first + found->second.size) return std::nullopt;
    return found->second.device;
  }

 private:
  struct Block {
    std::size_t size;
    int device;
  };

  std::mutex mutex_;
  std::map<char*, Block, std::greater<>> blocks_;
};

Allocations& allocations() {
  static auto& only = *new Allocations;
  return only;
}

}  // namespace

cudaError_t cudaMalloc(void** pointer, size_t size) {
  return call([&] { *pointer = allocations().allocate(size, use_context()); });
}

cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned) {
  return call([&] {
    use_context();
    *pointer = allocations().allocate(size, kPinnedHost);
  });
}

cudaError_t cudaMallocHost(void** pointer, size_t size) { return cudaHostAlloc(pointer, size, 0); }

cudaError_t cudaFree(void* pointer) {
  return call([&] { pointer ? allocations().release(pointer) : void(use_context()); });
}

cudaError_t cudaFreeHost(void* pointer) { return cudaFree(pointer); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = kDeviceMemory;
  return call([&] { *free = allocations().free_on(use_context()); });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return call([&] {
    *attributes = {.type = cudaMemoryTypeUnregistered};
    const auto device = allocations().device_of(pointer);
    if (device == kPinnedHost) *attributes = {.type = cudaMemoryTypeHost};
    if (device >= 0) *attributes = {.type = cudaMemoryTypeDevice, .device = *device};
  });
}

/// A copy from pageable memory is staged at once, and a copy into it blocks the caller.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind,
                            cudaStream_t handle) {
  return call([&] {
    Stream& stream = Stream::from(handle);
    if (allocations().device_of(from)) {
      stream.launch([=] { std::memmove(to, from, size); });
    } else {
      const auto* bytes = static_cast<const char*>(from);
      stream.launch([to, staged = std::vector(bytes, bytes + size)] {
        std::memcpy(to, staged.data(), staged.size());
      });
    }
    if (!allocations().device_of(to)) stream.synchronize();
  });
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  const cudaError_t result = cudaMemcpyAsync(to, from, size, kind, nullptr);
  return result == cudaSuccess ? cudaStreamSynchronize(nullptr) : result;
}

cudaError_t cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t size,
                                cudaStream_t stream) {
  return cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream);
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t size, cudaStream_t stream) {
  return call([&] { Stream::from(stream).launch([=] { std::memset(to, value, size); }); });
}

cudaError_t cudaMemset(void* to, int value, size_t size) {
  return cudaMemsetAsync(to, value, size, nullptr);
}
