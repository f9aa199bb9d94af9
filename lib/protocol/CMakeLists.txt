accel_library(protocol
  SOURCES channel.cpp texts.cpp
  PUBLIC accel::analysis accel::plan accel::protocol_shared)
