accel_program(accel
  SOURCES command.cpp dry_run.cpp ended_jobs.cpp jobs.cpp launch.cpp main.cpp top/source.cpp
          watch.cpp
          command_line/arguments.cpp command_line/checks.cpp command_line/command_line.cpp
          command_line/help.cpp command_line/refusals.cpp command_line/unset_variables.cpp
          commands/accelerate.cpp commands/completion.cpp commands/config.cpp commands/env.cpp
          commands/debug.cpp commands/manual.cpp commands/profile.cpp commands/resume.cpp
          profile/collector.cpp profile/trace_file.cpp
  LINK accel::check accel::remote accel::wizard CLI11::CLI11 nlohmann_json::nlohmann_json)

accel_launcher_options(accel)

# The screen of `accel top` is a shared module that accel opens only for that command, because
# loading FTXUI would slow down every launch.
if(ACCEL_SCREENS)
  accel_screen_module(top top/screen.cpp)
  add_dependencies(accel accel_top)
endif()

# The versions go into a header, because compile definitions would keep the compiler from using the
# precompiled header.
file(GENERATE OUTPUT version.hpp CONTENT "#pragma once
#define ACCEL_VERSION \"${PROJECT_VERSION}\"
#define ACCEL_BUILD \"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}, ${CMAKE_BUILD_TYPE}\"
#define ACCEL_TORCH_VERSION \"${ACCEL_TORCH_VERSION}\"
#define ACCEL_NCCL_VERSION \"${ACCEL_NCCL_VERSION}\"
")
target_include_directories(accel PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}" "${CMAKE_CURRENT_BINARY_DIR}")
