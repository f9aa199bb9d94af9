# Only backend.cpp uses LibTorch, so the rest can be tested alone and under ThreadSanitizer.
add_library(accel_shm_core OBJECT barrier.cpp group.cpp handshake.cpp kernels.cpp liveness_lock.cpp)
target_include_directories(accel_shm_core INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/lib/runtime>)
target_link_libraries(accel_shm_core PUBLIC accel::os)
accel_compile_options(accel_shm_core)
# The kernels' blocks stay in registers only if the compiler unrolls their loops, and does not
# replace the loops with memcpy.
set_source_files_properties(kernels.cpp PROPERTIES COMPILE_OPTIONS
                            "-O3;$<$<CXX_COMPILER_ID:GNU>:-fno-tree-loop-distribute-patterns>")

add_library(accel_shm STATIC backend.cpp $<TARGET_OBJECTS:accel_shm_core>)
target_include_directories(accel_shm INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/lib/runtime>)
target_link_libraries(accel_shm PUBLIC accel::torch accel::os)
accel_compile_options(accel_shm)
