# A user's program: it gets none of the project's warnings, and is not worth optimising.
if(ACCEL_RUNTIME)
  add_executable(compat-0.1 release-0.1/compat.cpp)
  target_link_libraries(compat-0.1 PRIVATE accel::runtime accel::contract)
  target_compile_options(compat-0.1 PRIVATE -O0)
endif()
