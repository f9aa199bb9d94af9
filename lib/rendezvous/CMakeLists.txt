accel_library(rendezvous
  SOURCES alarm.cpp coordinator.cpp finder.cpp hub.cpp link.cpp member.cpp messages.cpp network.cpp
          roster.cpp session.cpp store_client.cpp store_host.cpp
  PUBLIC accel_plan accel::config accel::host
  PRIVATE nlohmann_json::nlohmann_json)
