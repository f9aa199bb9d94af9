accel_library(supervise
  SOURCES child.cpp control/control.cpp downlink.cpp guard.cpp hook.cpp hook_report.cpp
          job_state.cpp journal.cpp mpirun.cpp observers/inspector.cpp observers/monitor.cpp
          observers/observation.cpp observers/observers.cpp output/console.cpp output/file_queue.cpp
          output/logs.cpp output/relay.cpp output/tail.cpp ranks.cpp ranks_records.cpp
          saves/activity.cpp saves/connections.cpp saves/open_files.cpp saves/sleeps.cpp
          ssh_launchers.cpp supervisor.cpp uplink.cpp verdicts.cpp workers/attempt.cpp
          workers/fork_server.cpp workers/gpu_watch.cpp workers/input.cpp workers/orphans.cpp
          workers/pending_stops.cpp workers/preparation.cpp workers/worker.cpp
  PUBLIC accel::render accel::rendezvous)

# The kernel's <linux/tcp.h> clashes with the C library's, which the other files include.
set_source_files_properties(saves/connections.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
