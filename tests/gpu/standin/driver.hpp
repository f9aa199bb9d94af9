// The state that CUDA's driver keeps for a process: its devices, their contexts, and its errors.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <functional>

namespace standin {

inline constexpr int kMostDevices = 16;
inline constexpr std::size_t kDeviceMemory = std::size_t{80} << 30;

/// Thrown inside a call of the CUDA runtime, which then returns the code.
struct Error {
  cudaError_t code;
};

/// Runs the body of a call of the CUDA runtime. It starts the driver first, and refuses the call in
/// a process that was forked after its parent had started the driver.
cudaError_t call(const std::function<void()>& body);
/// Returns the error of this thread's last failed call, and forgets it if `clear` is set.
cudaError_t last_error(bool clear);

/// The number of devices that CUDA_VISIBLE_DEVICES leaves of the FAKE_NVML_GPUS in the machine.
int device_count();
/// The machine's own number for a visible device.
int physical_index(int device);
/// The UUID that the stand-in for NVML reports for the same device.
std::array<char, 16> uuid_of(int device);

/// The device that the calling thread has chosen. A new thread starts on device 0.
int current_device();
/// Chooses a device for the calling thread and, as CUDA does, creates its context.
void set_device(int device);
/// Returns the calling thread's device, after creating its context if it has none.
int use_context();

/// Records a fault in a kernel. From then on, every call that waits for the GPU or asks after it
/// fails with that code.
void set_fault(cudaError_t code);
void throw_if_faulted();

/// Waits as CUDA does by default: the thread stays runnable, and uses a whole core if it is free.
void spin_until(const std::function<bool()>& done);

}  // namespace standin
