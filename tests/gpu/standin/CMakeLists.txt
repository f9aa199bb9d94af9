# A stand-in for CUDA's driver and runtime, cuBLAS and NCCL. With it preloaded, PyPI's CUDA torch runs
# its real NCCL process group, watchdog and Flight Recorder on a machine that has no GPU.
# docs/internals/gpu-tests.md says what that proves.
# tests/gpu/machine.py sets the variables that it needs.

get_target_property(cuda_includes accel_runtime ACCEL_CUDA_INCLUDES)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/standin")

add_library(standin_cpu_kernels MODULE cpu_kernels.cpp)
target_link_libraries(standin_cpu_kernels PRIVATE accel::torch)
target_compile_options(standin_cpu_kernels PRIVATE -O0)

# It has the driver's name, so that torch finds it already loaded when it opens libcuda.so.1.
add_library(standin SHARED communicator.cpp cublas.cpp cuda_devices.cpp cuda_memory.cpp
                           cuda_streams.cpp driver.cpp kernels.cpp nccl_collectives.cpp
                           nccl_communicators.cpp reduction.cpp stream.cpp)
set_target_properties(standin PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_include_directories(standin SYSTEM PRIVATE "${ACCEL_TORCH_PREFIX}/include")
target_compile_definitions(standin PRIVATE CPU_KERNELS="$<TARGET_FILE:standin_cpu_kernels>")

add_library(standin_nvml MODULE nvml.cpp ../../host/fake_nvml.cpp)
set_target_properties(standin_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1)

add_dependencies(standin standin_cpu_kernels standin_nvml)
foreach(target IN ITEMS standin standin_cpu_kernels standin_nvml)
  target_include_directories(${target} SYSTEM PRIVATE ${cuda_includes})
  accel_compile_options(${target})
endforeach()
