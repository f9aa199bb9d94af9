accel_test(check SOURCES pairing_test.cpp LINK accel::check)
