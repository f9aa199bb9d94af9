accel_library(remote
  SOURCES downlink.cpp launch.cpp mpirun.cpp remote_prompts.cpp ssh_launchers.cpp uplink.cpp
  PUBLIC accel::supervise)
