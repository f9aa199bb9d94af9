accel_library(analysis
  SOURCES failed_waits.cpp hang_analysis.cpp hints.cpp outcome.cpp rank_error.cpp rank_snapshot.cpp
          restart.cpp stacks.cpp status.cpp wait_statistics.cpp
  PUBLIC accel::config accel::host accel::protocol_shared)
