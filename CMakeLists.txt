cmake_minimum_required(VERSION 3.25)
project(accel VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "A launcher and a LibTorch runtime for distributed PyTorch training")

option(ACCEL_RUNTIME "Build the LibTorch runtime and the programs that use it" ON)
option(ACCEL_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(ACCEL_WERROR "Treat warnings as errors" OFF)
set(ACCEL_SANITIZE "" CACHE STRING "Sanitizers to build with, as in -fsanitize=")

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/lib/cmake")
include(AccelTargets)
include(AccelDependencies)
if(ACCEL_RUNTIME)
  include(AccelTorch)
endif()

add_subdirectory(lib)
add_subdirectory(apps)
if(ACCEL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
