add_library(fake_nvml MODULE fake_nvml.cpp)
set_target_properties(fake_nvml PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
accel_compile_options(fake_nvml)

accel_test(host SOURCES host_test.cpp LINK accel::host)
target_compile_definitions(host_test PRIVATE FAKE_NVML="$<TARGET_FILE:fake_nvml>")
add_dependencies(host_test fake_nvml)
