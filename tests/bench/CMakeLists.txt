accel_program(bench-probe SOURCES probe.cpp)
# As the floor for a launcher's start, it should not pay to load the C++ library.
if(NOT ACCEL_SANITIZE)
  target_link_options(bench-probe PRIVATE -static-libstdc++ -static-libgcc)
endif()

if(ACCEL_RUNTIME)
  accel_program(bench-worker SOURCES worker.cpp LINK accel::runtime)
  accel_program(bench-large-model SOURCES large_model.cpp LINK accel::runtime)
  # Its time goes into LibTorch and the runtime.
  target_compile_options(bench-large-model PRIVATE -O0)
endif()
