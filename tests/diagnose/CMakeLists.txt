accel_test(diagnose SOURCES report_test.cpp LINK accel::diagnose)
