accel_test(contract SOURCES contract_test.cpp LINK accel::contract)
