accel_test(base SOURCES text_test.cpp LINK accel::base)
accel_test(secrets SOURCES secrets_test.cpp LINK accel::config)
