accel_test(analysis SOURCES hang_analysis_test.cpp report_test.cpp restart_test.cpp status_test.cpp
           LINK accel::render)
