accel_library(config
  SOURCES config.cpp editor.cpp files.cpp keys.cpp load.cpp resolve.cpp scheduler.cpp secrets.cpp
          settings.cpp typos.cpp value.cpp
          resolution/machines.cpp resolution/variables.cpp
          yaml/document.cpp yaml/splice.cpp yaml/tree.cpp
  PUBLIC accel::base
  PRIVATE accel::contract yaml-cpp::yaml-cpp)
