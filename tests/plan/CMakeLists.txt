accel_test(plan
  SOURCES cluster_test.cpp placement_test.cpp plan_test.cpp property_test.cpp
  LINK accel::protocol)
