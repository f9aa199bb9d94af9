accel_library(host
  SOURCES accelerators.cpp amd.cpp cuda_order.cpp gpu_meter.cpp gpu_state.cpp host.cpp
          inventory.cpp probe.cpp programs.cpp resources.cpp topology.cpp torch_devices.cpp
  PUBLIC accel::base
  PRIVATE ${CMAKE_DL_LIBS})

# Only hwloc's header is needed: linking the library would cost every start 4 ms.
target_include_directories(accel_host SYSTEM PRIVATE "${ACCEL_HWLOC_INCLUDE_DIR}")
# Debian keeps some of hwloc's headers in a per-architecture folder. Add that folder, because the
# compiler searches it by itself only under /usr.
set(architecture_headers "${ACCEL_HWLOC_INCLUDE_DIR}/${CMAKE_LIBRARY_ARCHITECTURE}")
if(IS_DIRECTORY "${architecture_headers}")
  target_include_directories(accel_host SYSTEM PRIVATE "${architecture_headers}")
endif()
