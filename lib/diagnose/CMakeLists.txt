accel_library(diagnose
  SOURCES hang.cpp hints.cpp last_words.cpp outcome.cpp report.cpp
  PUBLIC accel::config accel::contract accel::host
  PRIVATE nlohmann_json::nlohmann_json)
include(env.cmake OPTIONAL)
