accel_library(rendezvous
  SOURCES coordinator.cpp finder.cpp inquiries.cpp link.cpp messages.cpp roster.cpp session.cpp shared_session.cpp
          store_client.cpp store_host.cpp
  PUBLIC accel::plan)
