accel_library(contract
  SOURCES board.cpp contract.cpp nccl.cpp schedulers.cpp
  PRIVATE accel::os $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
target_include_directories(accel_contract PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(accel_contract PUBLIC cxx_std_20)
