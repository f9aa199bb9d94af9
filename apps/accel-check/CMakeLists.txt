accel_program(accel-check
  SOURCES checks.cpp deadline.cpp main.cpp options.cpp
  LINK accel::runtime accel::contract CLI11::CLI11 ${CMAKE_DL_LIBS})
