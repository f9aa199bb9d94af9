accel_library(supervise
  SOURCES attempt.cpp child.cpp console.cpp control.cpp downlink.cpp guard.cpp inspector.cpp
          job_state.cpp journal.cpp logs.cpp monitor.cpp mpirun.cpp observation.cpp observers.cpp
          ranks.cpp relay.cpp ssh_launchers.cpp supervisor.cpp tail.cpp template.cpp uplink.cpp
          worker.cpp
  PUBLIC accel::diagnose accel::plan accel::rendezvous)
