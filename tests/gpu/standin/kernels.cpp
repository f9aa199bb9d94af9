#include "kernels.hpp"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string_view>

#include "driver.hpp"
#include "stream.hpp"

namespace standin {
namespace {

/// Makes the work of one launch from the kernel's arguments.
using Emulation = Work (*)(void** arguments);

/// The kernel of torch.cuda._sleep(cycles), on a clock of 1 GHz.
Work sleep(void** arguments) {
  const std::chrono::nanoseconds time(*static_cast<std::int64_t*>(arguments[0]));
  return [time] { std::this_thread::sleep_for(time); };
}

/// The kernel of torch._assert_async(tensor), for a tensor of type bool.
Work assert_true(void** arguments) {
  return [value = *static_cast<const bool**>(arguments[0])] {
    if (!*value) set_fault(cudaErrorAssert);
  };
}

/// By the address of the function that launches the kernel. It is filled as libraries are loaded.
std::map<const void*, Emulation>& emulations() {
  static auto& only = *new std::map<const void*, Emulation>;
  return only;
}

thread_local cudaLaunchConfig_t next_launch;

}  // namespace

void load_cpu_kernels() {
  const char* wanted = std::getenv("STANDIN_COMPUTE");
  if (!wanted || std::string_view(wanted) != "1" || dlopen(CPU_KERNELS, RTLD_NOW)) return;
  std::fprintf(stderr, "stand-in: %s\n", dlerror());
  std::abort();
}

}  // namespace standin

using namespace standin;

cudaError_t cudaLaunchKernel(const void* kernel, dim3, dim3, void** arguments, size_t,
                             cudaStream_t stream) {
  return call([&] {
    const auto found = emulations().find(kernel);
    Stream::from(stream).launch(found == emulations().end() ? Work() : found->second(arguments));
  });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* kernel,
                                void** arguments) {
  return cudaLaunchKernel(kernel, {}, {}, arguments, 0, launch->stream);
}

cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {.maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = 80, .binaryVersion = 80};
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int, size_t) {
  *blocks = 1;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int,
                                                                   size_t, unsigned) {
  *blocks = 1;
  return cudaSuccess;
}

// nvcc turns each kernel's definition, and each kernel<<<...>>>(...), into these calls.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

void __cudaRegisterFunction(void**, const void* kernel, char*, const char* mangled_name) {
  const std::string_view name = mangled_name;
  if (name.find("spin_kernelEl") != name.npos) emulations()[kernel] = sleep;
  if (name.find("_assert_async_cuda_kernelIb") != name.npos) emulations()[kernel] = assert_true;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  next_launch = {grid, block, shared, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared,
                                       cudaStream_t* stream) {
  std::tie(*grid, *block, *shared, *stream) = std::tie(
      next_launch.gridDim, next_launch.blockDim, next_launch.dynamicSmemBytes, next_launch.stream);
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** handle, const void* kernel) {
  *handle = kernel;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
