# What the launcher shares with workers. It needs nothing but the standard library.
accel_library(os SOURCES fd.cpp process.cpp shared_memory.cpp)
