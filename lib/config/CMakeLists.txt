accel_library(config
  SOURCES config.cpp settings.cpp settings_core.cpp settings_engines.cpp value.cpp
  PUBLIC accel::base
  PRIVATE yaml-cpp::yaml-cpp)
