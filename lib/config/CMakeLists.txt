accel_library(config
  SOURCES config.cpp document.cpp editor.cpp files.cpp keys.cpp load.cpp
          secrets.cpp settings.cpp splice.cpp tree.cpp value.cpp
  PUBLIC accel::base
  PRIVATE yaml-cpp::yaml-cpp)
