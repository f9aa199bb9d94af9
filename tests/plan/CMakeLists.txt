accel_test(plan SOURCES plan_test.cpp LINK accel::plan)
