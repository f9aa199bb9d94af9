if(PROJECT_IS_TOP_LEVEL)
  accel_program(finetune SOURCES main.cpp LINK accel::runtime CLI11::CLI11 nlohmann_json::nlohmann_json)
  # Compile without optimisation, which would only slow the build: the program spends its time in
  # LibTorch's kernels.
  target_compile_options(finetune PRIVATE -O0)
endif()
