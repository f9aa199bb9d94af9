accel_library(supervise
  SOURCES attempt.cpp child.cpp console.cpp control.cpp downlink.cpp file_queue.cpp gpu_watch.cpp
          guard.cpp hook.cpp input.cpp inspector.cpp job_state.cpp journal.cpp logs.cpp monitor.cpp
          mpirun.cpp observation.cpp observers.cpp preparation.cpp ranks.cpp ranks_records.cpp
          relay.cpp ssh_launchers.cpp supervisor.cpp tail.cpp template.cpp uplink.cpp verdicts.cpp
          worker.cpp
  PUBLIC accel::diagnose accel::plan accel::rendezvous)
