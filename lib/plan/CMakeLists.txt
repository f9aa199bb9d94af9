accel_library(plan
  SOURCES assign.cpp binding.cpp cluster.cpp devices.cpp output.cpp plan.cpp program.cpp variables.cpp
  PUBLIC accel::config accel::host
  PRIVATE accel::contract)
