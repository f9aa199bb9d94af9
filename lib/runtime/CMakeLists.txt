add_subdirectory(shm)

find_package(ZLIB REQUIRED)
find_package(cpptrace 1.0 QUIET)

set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# The way to a Gloo backend. It is a target of its own for the tests that compare backends.
add_library(accel_connect STATIC comm/connect.cpp comm/sockets.cpp)
target_include_directories(accel_connect PUBLIC . PRIVATE comm/gloo_headers)
target_link_libraries(accel_connect PUBLIC accel::torch accel::contract accel_shm)
accel_compile_options(accel_connect)

add_library(accel_runtime SHARED
  accelerator.cpp
  context.cpp
  metrics_log.cpp
  checkpoint/checkpoints.cpp
  checkpoint/files.cpp
  checkpoint/folder.cpp
  checkpoint/safetensors.cpp
  comm/group.cpp
  process/crash.cpp
  process/heartbeat.cpp
  process/launch.cpp
  process/signals.cpp
  process/stack.cpp
  training/data_parallel.cpp
  training/gradient_sum.cpp
  training/loader.cpp
  training/modules.cpp
  training/precision.cpp
  training/trainer.cpp)
add_library(accel::runtime ALIAS accel_runtime)
set_target_properties(accel_runtime PROPERTIES EXPORT_NAME runtime)
target_include_directories(accel_runtime PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
# LibTorch goes first: the folder of another dependency may hold the headers of another LibTorch.
target_link_libraries(accel_runtime PUBLIC accel::torch
                      PRIVATE accel_connect nlohmann_json::nlohmann_json ZLIB::ZLIB Threads::Threads
                              ${CMAKE_DL_LIBS})
target_link_options(accel_runtime PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
accel_compile_options(accel_runtime)

if(cpptrace_FOUND)
  target_sources(accel_runtime PRIVATE process/symbols_cpptrace.cpp)
  target_link_libraries(accel_runtime PRIVATE cpptrace::cpptrace)
else()
  target_sources(accel_runtime PRIVATE process/symbols_none.cpp)
endif()

include(comm/cuda.cmake)
