accel_library(rendezvous
  SOURCES session.cpp
  PUBLIC accel_plan accel::config accel::host)
