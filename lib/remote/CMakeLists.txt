accel_library(remote
  SOURCES downlink.cpp launch.cpp mpirun.cpp ssh_launchers.cpp uplink.cpp
  PUBLIC accel::supervise)
