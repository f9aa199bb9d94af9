accel_test(placement SOURCES placement_test.cpp LINK accel::placement)
