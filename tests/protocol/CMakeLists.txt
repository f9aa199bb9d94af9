accel_test(protocol SOURCES channel_test.cpp envelope_test.cpp LINK accel::protocol)
