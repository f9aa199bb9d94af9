# The part of the protocol that the C++ runtime shares with the launcher.
accel_library(protocol_shared
  SOURCES envelope.cpp
  PUBLIC accel::contract nlohmann_json::nlohmann_json)
