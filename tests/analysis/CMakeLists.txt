accel_test(analysis
  SOURCES checks_test.cpp divergence_test.cpp hang_analysis_test.cpp profile_test.cpp
          progress_test.cpp repeated_work_test.cpp report_test.cpp restart_test.cpp status_test.cpp
          timing_test.cpp
  LINK accel::render)
accel_program(replay SOURCES replay.cpp LINK accel::render)
