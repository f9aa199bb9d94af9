# How every target of the project is compiled, and where it lands.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

find_program(ACCEL_CCACHE ccache)
if(ACCEL_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${ACCEL_CCACHE}")
endif()

function(accel_compile_options target)
  # Designated initialisers leave out the fields that keep their defaults.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow
                         -Wno-missing-field-initializers $<$<BOOL:${ACCEL_WERROR}>:-Werror>)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    # g++ 12 reports these inside std::string and std::optional, on correct code.
    target_compile_options(${target} PRIVATE -Wno-restrict -Wno-maybe-uninitialized)
  endif()
  if(ACCEL_SANITIZE)
    target_compile_options(${target} PRIVATE -fsanitize=${ACCEL_SANITIZE}
                           -fno-sanitize-recover=all -fno-omit-frame-pointer)
    target_link_options(${target} PRIVATE -fsanitize=${ACCEL_SANITIZE})
  endif()
endfunction()

# accel_library(NAME SOURCES file... [PUBLIC target...] [PRIVATE target...])
# One of the launcher's libraries, accel::NAME, whose headers are included as "NAME/file.hpp".
function(accel_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(accel_${name} STATIC ${arg_SOURCES})
  add_library(accel::${name} ALIAS accel_${name})
  target_include_directories(accel_${name} PUBLIC "${PROJECT_SOURCE_DIR}/lib")
  target_link_libraries(accel_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  accel_compile_options(accel_${name})
endfunction()

# accel_program(NAME SOURCES file... [LINK target...])
function(accel_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LINK})
  target_link_options(${name} PRIVATE LINKER:--as-needed)
  accel_compile_options(${name})
endfunction()
