accel_library(host
  SOURCES accelerators.cpp gpu_meter.cpp host.cpp inventory.cpp probe.cpp programs.cpp
          resources.cpp topology.cpp
  PUBLIC accel::base
  PRIVATE ${CMAKE_DL_LIBS})

# Only hwloc's header is needed: linking the library would cost every start 4 ms.
find_path(ACCEL_HWLOC_INCLUDE_DIR hwloc.h REQUIRED)
target_include_directories(accel_host SYSTEM PRIVATE "${ACCEL_HWLOC_INCLUDE_DIR}")
