accel_library(supervise
  SOURCES attempt.cpp console.cpp guard.cpp logs.cpp relay.cpp supervisor.cpp worker.cpp
  PUBLIC accel::diagnose accel::plan accel::rendezvous)
