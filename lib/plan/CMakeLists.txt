accel_library(plan
  SOURCES assign.cpp binding.cpp cluster.cpp devices.cpp hosts.cpp placement.cpp plan.cpp preload.cpp
          program.cpp ranks.cpp variables.cpp
  PUBLIC accel::config accel::host
  PRIVATE accel::contract)
