find_package(Catch2 REQUIRED)

# Programs that only tests run stay out of bin/, where accel looks for programs by name.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")

# accel_test(NAME SOURCES file... LINK target...): a Catch2 program that CTest runs.
function(accel_test name)
  accel_program(${name}_test ${ARGN})
  target_include_directories(${name}_test PRIVATE "${PROJECT_SOURCE_DIR}/tests")
  target_link_libraries(${name}_test PRIVATE Catch2::Catch2WithMain)
  add_test(NAME ${name} COMMAND ${name}_test)
  set_tests_properties(${name} PROPERTIES TIMEOUT 900)
endfunction()

foreach(folder base protocol job contract config host wizard plan rendezvous analysis supervise check fuzz e2e
               bench compat)
  add_subdirectory(${folder})
endforeach()

if(ACCEL_RUNTIME)
  add_subdirectory(runtime)
endif()

option(ACCEL_STANDIN "Build the stand-in for CUDA and NCCL, which needs PyPI's CUDA 13 torch" OFF)
if(ACCEL_STANDIN)
  add_subdirectory(gpu/standin)
endif()
