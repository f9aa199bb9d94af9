# The checkpoints' readers are hidden in the runtime, and compiled in here. Only one needs LibTorch.
set(checkpoint "${PROJECT_SOURCE_DIR}/lib/runtime/checkpoint")
find_package(ZLIB REQUIRED)
accel_program(fuzz
  SOURCES checkpoints.cpp main.cpp messages.cpp timings.cpp trainings.cpp rendezvous.cpp "${checkpoint}/files.cpp"
          "${checkpoint}/manifest.cpp"
  LINK accel::remote ZLIB::ZLIB)
target_include_directories(fuzz PRIVATE "${PROJECT_SOURCE_DIR}/lib/runtime")
target_compile_options(fuzz PRIVATE -O0)
if(ACCEL_RUNTIME)
  target_sources(fuzz PRIVATE safetensors.cpp "${checkpoint}/safetensors.cpp")
  target_link_libraries(fuzz PRIVATE accel::torch)
  target_include_directories(fuzz PRIVATE "${PROJECT_SOURCE_DIR}/lib/runtime/include")
endif()
add_test(NAME fuzz COMMAND fuzz 0 2000)
