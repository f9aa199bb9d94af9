accel_library(wizard
  SOURCES ask.cpp hardware.cpp interview.cpp questions.cpp
  PUBLIC accel::config accel::host
  PRIVATE ${CMAKE_DL_LIBS})

# The arrow-key menus are a shared module that only `accel config` opens, because loading FTXUI
# would slow every launch. Without the module, `accel config` asks with plain text prompts.
if(ACCEL_SCREENS)
  accel_screen_module(menus menus.cpp)
  target_include_directories(accel_menus PRIVATE $<TARGET_PROPERTY:accel_wizard,INTERFACE_INCLUDE_DIRECTORIES>)
  add_dependencies(accel_wizard accel_menus)
endif()
