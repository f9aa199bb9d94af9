if(PROJECT_IS_TOP_LEVEL)
  accel_program(finetune SOURCES main.cpp LINK accel::runtime CLI11::CLI11 nlohmann_json::nlohmann_json)
  # The run time is in LibTorch's kernels, so optimising this program only slows the build.
  target_compile_options(finetune PRIVATE -O0)
endif()
