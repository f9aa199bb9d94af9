accel_library(protocol
  SOURCES channel.cpp rendezvous.cpp report.cpp texts.cpp
  PUBLIC accel::analysis accel::plan accel::protocol_shared)
