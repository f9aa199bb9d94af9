accel_library(rendezvous
  SOURCES coordinator.cpp finder.cpp hub.cpp link.cpp member.cpp messages.cpp network.cpp
          roster.cpp session.cpp store_client.cpp store_host.cpp
  PUBLIC accel::plan
  PRIVATE nlohmann_json::nlohmann_json)
