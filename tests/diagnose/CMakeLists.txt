accel_test(diagnose SOURCES holdup_test.cpp report_test.cpp LINK accel::diagnose)
