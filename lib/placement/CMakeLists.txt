accel_library(placement
  SOURCES agent.cpp crew.cpp frames.cpp hosts.cpp layout.cpp mpirun.cpp preview.cpp remote.cpp
          request.cpp
  PUBLIC accel::config accel::host
  PRIVATE accel::supervise nlohmann_json::nlohmann_json)
