accel_library(diagnose
  SOURCES env_facts.cpp env_report.cpp failed_waits.cpp hang.cpp hints.cpp holdup.cpp
          last_words.cpp outcome.cpp pace.cpp position.cpp report.cpp stacks.cpp status.cpp
          status_data.cpp status_text.cpp
  PUBLIC accel::config accel::contract accel::host
  PRIVATE nlohmann_json::nlohmann_json)
