accel_program(accel
  SOURCES accelerate.cpp arguments.cpp checks.cpp command.cpp command_line.cpp completion.cpp
          config.cpp dry_run.cpp env.cpp help.cpp jobs.cpp launch.cpp main.cpp manual.cpp
          top/source.cpp unset_variables.cpp watch.cpp
  LINK accel::check accel::supervise accel::wizard CLI11::CLI11 nlohmann_json::nlohmann_json)

accel_launcher_options(accel)

# Like the wizard's menus, the screen of `accel top` is a module that is opened only when needed.
if(ACCEL_SCREENS)
  accel_screen_module(top top/screen.cpp)
  add_dependencies(accel accel_top)
endif()

# A header and not definitions, which would keep the precompiled header from being used.
file(GENERATE OUTPUT version.hpp CONTENT "#pragma once
#define ACCEL_VERSION \"${PROJECT_VERSION}\"
#define ACCEL_BUILD \"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}, ${CMAKE_BUILD_TYPE}\"
#define ACCEL_TORCH_VERSION \"${ACCEL_TORCH_VERSION}\"
#define ACCEL_NCCL_VERSION \"${ACCEL_NCCL_VERSION}\"
")
target_include_directories(accel PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
