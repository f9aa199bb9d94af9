accel_library(wizard
  SOURCES ask.cpp hardware.cpp interview.cpp questions.cpp
  PUBLIC accel::config accel::host
  PRIVATE ${CMAKE_DL_LIBS})

# The menus are a module that only the wizard opens, because loading FTXUI would slow every launch.
# Without the module, the wizard asks in lines.
if(ACCEL_SCREENS)
  accel_screen_module(menus menus.cpp)
  target_include_directories(accel_menus PRIVATE $<TARGET_PROPERTY:accel_wizard,INTERFACE_INCLUDE_DIRECTORIES>)
  add_dependencies(accel_wizard accel_menus)
endif()
