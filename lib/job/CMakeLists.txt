accel_library(job
  SOURCES directory.cpp history.cpp record.cpp recorder.cpp redactor.cpp
  PUBLIC accel::protocol)
