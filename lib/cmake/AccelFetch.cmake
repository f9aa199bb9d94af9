# Builds in a release of a library, pinned by hash.

include(FetchContent)

# Sets `archive`, and `problem` if that cannot be had. FetchContent's own download would try for
# minutes, and then not say what to do.
function(_accel_download name url sha256)
  string(TOUPPER "${name}" upper)
  set(archive "${PROJECT_BINARY_DIR}/downloads/${sha256}.tar.gz")
  set(problem "")
  if(NOT FETCHCONTENT_SOURCE_DIR_${upper} AND NOT EXISTS "${archive}")
    file(DOWNLOAD "${url}" "${archive}.part" STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 20)
    list(GET status 1 cause)
    if(status MATCHES "^0;")
      file(SHA256 "${archive}.part" found)
      set(cause "its SHA-256 is not the pinned one")
    endif()
    if(status MATCHES "^0;" AND found STREQUAL sha256)
      file(RENAME "${archive}.part" "${archive}")
    else()
      set(problem "${name} is not installed, and ${url} cannot be downloaded (${cause})")
    endif()
  endif()
  return(PROPAGATE archive problem)
endfunction()

# _accel_fetch(NAME URL SHA256 [HEADERS_ONLY] [OPTION=VALUE...]) sets NAME_SOURCE_DIR, and adds it to
# the global property ACCEL_FETCHED.
function(_accel_fetch name url sha256)
  cmake_parse_arguments(PARSE_ARGV 3 arg HEADERS_ONLY "" "")
  _accel_download(${name} "${url}" ${sha256})
  if(problem)
    message(FATAL_ERROR "${problem}. Install accel's dependencies; on Debian and Ubuntu:\n"
                        "  apt-get install libasio-dev libcli11-dev libfmt-dev libhwloc-dev "
                        "nlohmann-json3-dev libspdlog-dev libyaml-cpp-dev\n"
                        "docs/reference/building.md says how to name source folders instead.")
  endif()
  message(STATUS "${name} is built in, from ${url}")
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
  FetchContent_Declare(${name} URL "${archive}" URL_HASH SHA256=${sha256} ${unbuilt} SYSTEM)
  FetchContent_MakeAvailable(${name})
  FetchContent_GetProperties(${name} SOURCE_DIR source)
  set(${name}_SOURCE_DIR "${source}" PARENT_SCOPE)
  set_property(GLOBAL APPEND PROPERTY ACCEL_FETCHED "${name}=${source}")
endfunction()
