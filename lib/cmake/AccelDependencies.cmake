# The launcher's third-party libraries. Each is taken from the machine if it is there, in Debian
# 12's version or a later one. Otherwise, and always for ACCEL_PORTABLE, a pinned release is fetched
# and built in.

include("${CMAKE_CURRENT_LIST_DIR}/AccelFetch.cmake")
find_package(Threads REQUIRED)

# _accel_require(NAME VERSIONS URL SHA256 [OPTION=VALUE...]) gives the target NAME::NAME.
function(_accel_require name versions)
  # A project that includes accel may have the library already.
  if(NOT TARGET ${name}::${name} AND NOT TARGET ${name})
    if(NOT ACCEL_PORTABLE)
      find_package(${name} ${versions} QUIET)
    endif()
    if(NOT ${name}_FOUND)
      _accel_fetch(${name} ${ARGN})
    endif()
  endif()
  if(NOT TARGET ${name}::${name})
    add_library(${name}::${name} ALIAS ${name})
  endif()
endfunction()

set(_accel_github https://github.com)
_accel_require(CLI11 2.1 ${_accel_github}/CLIUtils/CLI11/archive/v2.6.2.tar.gz
               c6ea6b2e5608b3ea8617999bd5f47420c71b2ebdb8dc4767c1034d1da5785711 CLI11_INSTALL=OFF)
_accel_require(nlohmann_json 3.11 ${_accel_github}/nlohmann/json/archive/v3.12.0.tar.gz
               4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187 JSON_Install=OFF)
_accel_require(yaml-cpp 0.7 ${_accel_github}/jbeder/yaml-cpp/archive/refs/tags/0.8.0.tar.gz
               fbe74bbdcee21d656715688706da3c8becfd946d92cd44705cc6098bb23b3a16
               YAML_CPP_BUILD_TOOLS=OFF YAML_CPP_BUILD_CONTRIB=OFF YAML_CPP_FORMAT_SOURCE=OFF
               YAML_CPP_INSTALL=OFF)
get_property(_accel_fetched GLOBAL PROPERTY ACCEL_FETCHED)
if(_accel_fetched MATCHES "yaml-cpp=")
  target_compile_options(yaml-cpp PRIVATE -include cstdint) # It lacks that with g++ 15.
endif()

# An installed spdlog brings the fmt that it was built with.
if(NOT TARGET spdlog::spdlog AND NOT ACCEL_PORTABLE)
  find_package(spdlog 1.10 QUIET)
endif()
_accel_require(fmt 9 ${_accel_github}/fmtlib/fmt/archive/12.1.0.tar.gz
               ea7de4299689e12b6dddd392f9896f08fb0777ac7168897a244a6d6085043fea FMT_INSTALL=OFF)
_accel_require(spdlog 1.10 ${_accel_github}/gabime/spdlog/archive/v1.17.0.tar.gz
               d8862955c6d74e5846b3f580b1605d2428b11d97a410d86e2fb13e857cd3a744
               SPDLOG_FMT_EXTERNAL=ON SPDLOG_INSTALL=OFF)

# Few distributions have FTXUI 6, and a build with no network is still worth having without it.
function(_accel_fetch_ftxui url sha256)
  _accel_download(ftxui "${url}" ${sha256})
  if(problem AND NOT ACCEL_PORTABLE)
    message(WARNING "${problem}, so there are no menus and no screen for 'accel top'. Install "
                    "FTXUI 6, or pass -DACCEL_SCREENS=OFF.")
    set(ACCEL_SCREENS OFF PARENT_SCOPE)
    return()
  endif()
  _accel_fetch(ftxui "${url}" ${sha256} FTXUI_ENABLE_INSTALL=OFF FTXUI_QUIET=ON)
endfunction()

if(ACCEL_SCREENS AND NOT ACCEL_PORTABLE)
  find_package(ftxui 6 QUIET)
endif()
if(ACCEL_SCREENS AND NOT ftxui_FOUND)
  _accel_fetch_ftxui(${_accel_github}/ArthurSonzogni/FTXUI/releases/download/v6.1.9/source.tar.gz
                     868670e451c38bdc3ad23d086796543cde4a845fd0420148b198dff5cbe08285)
endif()

if(NOT ACCEL_PORTABLE)
  find_path(ACCEL_ASIO_INCLUDE_DIR asio.hpp)
endif()
if(NOT ACCEL_ASIO_INCLUDE_DIR)
  _accel_fetch(asio ${_accel_github}/chriskohlhoff/asio/archive/asio-1-36-0.tar.gz
               0310a76b27e1854f09f696b30de57dc490b5e1b17faed1eb8c9a2891f956e52b HEADERS_ONLY)
  set(ACCEL_ASIO_INCLUDE_DIR "${asio_SOURCE_DIR}/asio/include")
endif()
add_library(accel::asio INTERFACE IMPORTED)
target_include_directories(accel::asio INTERFACE "${ACCEL_ASIO_INCLUDE_DIR}")
target_link_libraries(accel::asio INTERFACE Threads::Threads)

# accel opens the machine's own hwloc when it binds ranks, so the build needs only the headers.
if(NOT ACCEL_PORTABLE)
  find_path(ACCEL_HWLOC_INCLUDE_DIR hwloc.h)
endif()
if(NOT ACCEL_HWLOC_INCLUDE_DIR)
  _accel_fetch(hwloc https://www.open-mpi.org/software/hwloc/v2.13/downloads/hwloc-2.13.0.tar.gz
               1514a5253f0a5c23bc006d3bdd30a6f6125c9a8dc9b5fa4984913d1fff45315d HEADERS_ONLY)
  set(ACCEL_HWLOC_INCLUDE_DIR "${PROJECT_BINARY_DIR}/hwloc")
  file(COPY "${hwloc_SOURCE_DIR}/include/" DESTINATION "${ACCEL_HWLOC_INCLUDE_DIR}")
  # What its configure script would find on Linux.
  file(READ "${hwloc_SOURCE_DIR}/include/hwloc/autogen/config.h.in" header)
  foreach(definition IN ITEMS "HWLOC_LINUX_SYS 1" "HWLOC_HAVE_STDINT_H 1" "HWLOC_SYM_TRANSFORM 0"
                              "HWLOC_SYM_PREFIX hwloc_" "HWLOC_SYM_PREFIX_CAPS HWLOC_"
                              "hwloc_pid_t pid_t" "hwloc_thread_t pthread_t")
    string(REGEX MATCH "^[^ ]+" macro "${definition}")
    string(REPLACE "#undef ${macro}\n" "#define ${definition}\n" header "${header}")
  endforeach()
  file(CONFIGURE OUTPUT "${ACCEL_HWLOC_INCLUDE_DIR}/hwloc/autogen/config.h" CONTENT "@header@" @ONLY)
endif()
