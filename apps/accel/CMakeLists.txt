accel_program(accel
  SOURCES command.cpp command_line.cpp completion.cpp config.cpp elsewhere.cpp env.cpp help.cpp
          launch.cpp main.cpp manual.cpp test.cpp
  LINK accel::placement accel::supervise accel::wizard CLI11::CLI11 nlohmann_json::nlohmann_json)

target_compile_definitions(accel PRIVATE
  ACCEL_VERSION="${PROJECT_VERSION}"
  ACCEL_BUILD="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}, $<CONFIG>")
foreach(version ACCEL_TORCH_VERSION ACCEL_NCCL_VERSION)
  if(${version})
    set_property(SOURCE env.cpp APPEND PROPERTY COMPILE_DEFINITIONS ${version}="${${version}}")
  endif()
endforeach()
