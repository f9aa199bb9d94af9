accel_library(analysis
  SOURCES checks/data.cpp checks/evidence.cpp checks/faults.cpp checks/finding.cpp
          checks/memory.cpp checks/programs.cpp checks/replicas.cpp checks/updates.cpp
          divergence.cpp failed_waits.cpp hang_analysis.cpp hints.cpp outcome.cpp output.cpp
          profile/hot_lines.cpp profile/profile.cpp
          progress.cpp rank_error.cpp rank_evidence.cpp rank_snapshot.cpp repeated_work.cpp
          restart.cpp stacks.cpp status.cpp timing/history.cpp timing/pace.cpp
          timing/time_meter.cpp timing/time_use.cpp verdict.cpp wait_statistics.cpp
  PUBLIC accel::config accel::host accel::protocol_shared)
