accel_library(supervise
  SOURCES attempt.cpp child.cpp console.cpp control.cpp downlink.cpp guard.cpp hook.cpp
          inspector.cpp job_state.cpp journal.cpp logs.cpp monitor.cpp mpirun.cpp observation.cpp
          observers.cpp preparation.cpp ranks.cpp relay.cpp ssh_launchers.cpp supervisor.cpp tail.cpp
          template.cpp uplink.cpp verdicts.cpp worker.cpp
  PUBLIC accel::diagnose accel::plan accel::rendezvous)
