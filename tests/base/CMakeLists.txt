accel_test(base SOURCES text_test.cpp LINK accel::base)
