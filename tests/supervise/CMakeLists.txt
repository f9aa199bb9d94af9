accel_test(supervise SOURCES job_state_test.cpp open_files_test.cpp run_files_test.cpp tail_test.cpp
           LINK accel::supervise)
