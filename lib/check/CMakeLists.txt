accel_library(check
  SOURCES checks.cpp pairing.cpp pairs.cpp rank.cpp runner.cpp store.cpp worker.cpp
  PUBLIC accel::rendezvous accel::contract)
