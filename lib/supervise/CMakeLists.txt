accel_library(supervise
  SOURCES autosave/agreement.cpp autosave/autosave.cpp autosave/checkpoint_log.cpp
          checks/checks.cpp checks/finding_log.cpp
          child.cpp control/address.cpp control/client.cpp control/router.cpp control/server.cpp
          debugging/attach_command.cpp debugging/client.cpp debugging/debugger.cpp
          debugging/keyboard.cpp debugging/prompt.cpp debugging/server.cpp
          debugging/switchboard.cpp debugging/viewer.cpp
          failure_hook.cpp guard.cpp hook.cpp job_state.cpp local_job.cpp
          observers/evidence_collector.cpp observers/idle_cores.cpp observers/listener.cpp
          observers/monitor.cpp
          observers/observation.cpp observers/resource_use.cpp observers/snapshot_queue.cpp
          output/console.cpp output/logs.cpp output/relay.cpp output/run_files.cpp output/tail.cpp
          parent.cpp profile/profiler.cpp saves/activity.cpp
          saves/connections.cpp saves/open_files.cpp saves/sleeps.cpp supervisor.cpp
          workers/fork_server.cpp workers/gpu_watch.cpp workers/input.cpp workers/orphans.cpp
          workers/pending_stops.cpp workers/preparation.cpp workers/rank_processes.cpp
          workers/rank_starter.cpp workers/worker.cpp
  PUBLIC accel::render accel::rendezvous)

# The kernel's <linux/tcp.h> clashes with the C library's, which the other files include.
set_source_files_properties(saves/connections.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
