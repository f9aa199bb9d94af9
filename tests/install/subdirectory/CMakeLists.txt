cmake_minimum_required(VERSION 3.25)
project(fit LANGUAGES CXX)

add_subdirectory("${ACCEL_SOURCE}" accel EXCLUDE_FROM_ALL)
add_executable(fit ../package/fit.cpp)
target_link_libraries(fit PRIVATE accel::runtime)
add_dependencies(fit accel)
