# The launcher's third-party libraries. Each is taken from the machine if it is there, in Debian
# 12's version or a later one. Otherwise a pinned release is fetched and built in.

include(FetchContent)
find_package(Threads REQUIRED)

# _accel_fetch(NAME REPOSITORY TAG [HEADERS_ONLY] [OPTION=VALUE...]) sets NAME_SOURCE_DIR.
function(_accel_fetch name repository tag)
  cmake_parse_arguments(PARSE_ARGV 3 arg HEADERS_ONLY "" "")
  message(STATUS "${name} is not installed; fetching ${tag} of ${repository}")
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW) # The variables below win over the project's option().
  set(CMAKE_POLICY_VERSION_MINIMUM 3.10)
  set(BUILD_SHARED_LIBS OFF)
  foreach(option IN LISTS arg_UNPARSED_ARGUMENTS)
    string(REPLACE "=" ";" option "${option}")
    set(${option})
  endforeach()
  if(arg_HEADERS_ONLY)
    set(unbuilt SOURCE_SUBDIR none)
  endif()
  FetchContent_Declare(${name} URL "https://github.com/${repository}/archive/refs/tags/${tag}.tar.gz"
                       TLS_VERIFY ON ${unbuilt} SYSTEM)
  FetchContent_MakeAvailable(${name})
  FetchContent_GetProperties(${name} SOURCE_DIR source)
  set(${name}_SOURCE_DIR "${source}" PARENT_SCOPE)
endfunction()

# _accel_require(NAME VERSIONS REPOSITORY TAG [OPTION=VALUE...]) gives the target NAME::NAME.
function(_accel_require name versions)
  # A project that includes accel may have the library already.
  if(NOT TARGET ${name}::${name} AND NOT TARGET ${name})
    find_package(${name} ${versions} QUIET)
    if(NOT ${name}_FOUND)
      _accel_fetch(${name} ${ARGN})
    endif()
  endif()
  if(NOT TARGET ${name}::${name})
    add_library(${name}::${name} ALIAS ${name})
  endif()
endfunction()

_accel_require(CLI11 2.1 CLIUtils/CLI11 v2.5.0 CLI11_INSTALL=OFF)
_accel_require(nlohmann_json 3.11 nlohmann/json v3.11.3 JSON_Install=OFF)
_accel_require(yaml-cpp 0.7 jbeder/yaml-cpp yaml-cpp-0.9.0 YAML_CPP_BUILD_TOOLS=OFF
               YAML_CPP_BUILD_CONTRIB=OFF YAML_CPP_FORMAT_SOURCE=OFF YAML_CPP_INSTALL=OFF)

# An installed spdlog brings the fmt that it was built with. The pinned one predates fmt 11.
if(NOT TARGET spdlog::spdlog)
  find_package(spdlog 1.10 QUIET)
endif()
_accel_require(fmt 9...<11 fmtlib/fmt 10.2.1 FMT_INSTALL=OFF)
_accel_require(spdlog 1.10 gabime/spdlog v1.13.0 SPDLOG_FMT_EXTERNAL=ON SPDLOG_INSTALL=OFF)

find_path(ACCEL_ASIO_INCLUDE_DIR asio.hpp)
if(NOT ACCEL_ASIO_INCLUDE_DIR)
  _accel_fetch(asio chriskohlhoff/asio asio-1-30-2 HEADERS_ONLY)
  set(ACCEL_ASIO_INCLUDE_DIR "${asio_SOURCE_DIR}/asio/include")
endif()
add_library(accel::asio INTERFACE IMPORTED)
target_include_directories(accel::asio INTERFACE "${ACCEL_ASIO_INCLUDE_DIR}")
target_link_libraries(accel::asio INTERFACE Threads::Threads)

# accel opens the machine's own hwloc when it binds ranks, so the build needs only the headers.
find_path(ACCEL_HWLOC_INCLUDE_DIR hwloc.h)
if(NOT ACCEL_HWLOC_INCLUDE_DIR)
  _accel_fetch(hwloc open-mpi/hwloc hwloc-2.11.2 HEADERS_ONLY)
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
