accel_library(supervise
  SOURCES child.cpp console.cpp downlink.cpp guard.cpp job_state.cpp logs.cpp mpirun.cpp
          observation.cpp observers.cpp ranks.cpp relay.cpp ssh_launchers.cpp supervisor.cpp
          tail.cpp uplink.cpp worker.cpp
  PUBLIC accel::diagnose accel::plan accel::rendezvous)
