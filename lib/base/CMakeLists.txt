accel_library(base
  SOURCES children.cpp error.cpp events.cpp fd.cpp log.cpp port.cpp process.cpp
          process_tree.cpp text.cpp
  PUBLIC fmt::fmt accel::asio
  PRIVATE spdlog::spdlog)
