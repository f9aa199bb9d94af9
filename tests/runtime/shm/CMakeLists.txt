find_package(Threads REQUIRED)

accel_test(shm SOURCES kernels_test.cpp processes_test.cpp LINK accel_shm_core Threads::Threads)

# The sources of accel_shm_core are compiled again here, so that ThreadSanitizer instruments them.
get_target_property(core_sources accel_shm_core SOURCES)
list(TRANSFORM core_sources PREPEND "${PROJECT_SOURCE_DIR}/lib/runtime/shm/")
accel_test(shm_threads SOURCES threads_test.cpp ${core_sources} LINK accel::os Threads::Threads)
target_include_directories(shm_threads_test PRIVATE "${PROJECT_SOURCE_DIR}/lib/runtime")
if(NOT ACCEL_SANITIZE)
  target_compile_options(shm_threads_test PRIVATE -fsanitize=thread -O1 -g1)
  target_link_options(shm_threads_test PRIVATE -fsanitize=thread)
endif()

accel_test(shm_backend SOURCES backend_test.cpp LINK accel_connect Threads::Threads)
