accel_test(job SOURCES record_test.cpp LINK accel::render)

add_library(stalled_home MODULE stalled_home.cpp)
set_target_properties(stalled_home PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
