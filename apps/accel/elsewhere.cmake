target_sources(accel PRIVATE elsewhere.cpp)
target_link_libraries(accel PRIVATE accel::placement)
