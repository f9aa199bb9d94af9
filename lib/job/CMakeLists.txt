accel_library(job SOURCES directory.cpp record.cpp recorder.cpp redactor.cpp PUBLIC accel::protocol)
