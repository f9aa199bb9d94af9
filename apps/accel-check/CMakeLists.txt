accel_program(accel-check
  SOURCES main.cpp probes.cpp
  LINK accel::runtime accel::contract accel::os nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
