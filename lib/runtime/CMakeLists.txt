add_subdirectory(shm)

find_package(ZLIB REQUIRED)
find_package(cpptrace 1.0 QUIET)

set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# The code that creates a Gloo backend is a target of its own, for the tests that compare backends.
add_library(accel_connect STATIC comm/connect.cpp comm/sockets.cpp)
target_include_directories(accel_connect PUBLIC . PRIVATE comm/gloo_headers)
target_link_libraries(accel_connect PUBLIC accel::torch accel::contract accel_shm)
accel_compile_options(accel_connect)

set(with_torch
  accelerator.cpp
  context.cpp
  metrics_log.cpp
  checkpoint/checkpoints.cpp
  checkpoint/checkpoints_impl.cpp
  checkpoint/published.cpp
  checkpoint/safetensors.cpp
  checkpoint/transfer.cpp
  comm/group.cpp
  data/global_draws.cpp
  data/loader.cpp
  data/position.cpp
  data/source.cpp
  data/stream.cpp
  optim/kinds.cpp
  optim/schedule.cpp
  optim/sharding.cpp
  optim/state.cpp
  optim/step.cpp
  training/backward.cpp
  training/data_parallel.cpp
  training/gradient_sum.cpp
  training/modules.cpp
  training/precision.cpp
  training/replica.cpp
  training/same_model.cpp
  training/trainer.cpp)
set(without_torch
  checkpoint/files.cpp
  checkpoint/folder.cpp
  checkpoint/manifest.cpp
  observer/blocking_call.cpp
  observer/heartbeat_meter.cpp
  observer/observer.cpp
  observer/snapshot.cpp
  observer/thread_stack.cpp
  process/activity.cpp
  process/crash.cpp
  process/heartbeat.cpp
  process/launch.cpp
  process/postponed.cpp
  process/signals.cpp
  process/stack.cpp)
add_library(accel_runtime SHARED ${with_torch} ${without_torch})
add_library(accel::runtime ALIAS accel_runtime)
set_target_properties(accel_runtime PROPERTIES EXPORT_NAME runtime)
target_include_directories(accel_runtime PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
# LibTorch goes first, because another dependency's folder may hold the headers of another LibTorch.
target_link_libraries(accel_runtime PUBLIC accel::torch
                      PRIVATE accel_connect accel::protocol_shared ZLIB::ZLIB Threads::Threads
                              ${CMAKE_DL_LIBS} rt)
target_link_options(accel_runtime PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
accel_compile_options(accel_runtime)
accel_compile_by_directory(accel_runtime ${with_torch})
target_precompile_headers(accel_runtime PRIVATE <torch/optim.h> <ATen/core/dispatch/Dispatcher.h>
                          <torch/csrc/distributed/c10d/ProcessGroup.hpp>)
set_source_files_properties(${without_torch} comm/cuda.cpp comm/no_cuda.cpp process/symbols_cpptrace.cpp
                            process/symbols_none.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

if(cpptrace_FOUND)
  target_sources(accel_runtime PRIVATE process/symbols_cpptrace.cpp)
  target_link_libraries(accel_runtime PRIVATE cpptrace::cpptrace)
else()
  target_sources(accel_runtime PRIVATE process/symbols_none.cpp)
endif()

include(comm/cuda.cmake)
