accel_test(supervise SOURCES job_state_test.cpp LINK accel::supervise)
