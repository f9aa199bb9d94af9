accel_test(diagnose SOURCES holdup_test.cpp report_test.cpp status_test.cpp LINK accel::diagnose)
