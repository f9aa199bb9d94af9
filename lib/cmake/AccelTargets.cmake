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

if(ACCEL_PORTABLE)
  add_link_options(-static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL LINKER:--gc-sections)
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

# accel_compile_by_directory(TARGET SOURCE...) compiles the given sources of each directory as one
# file, so that the templates of the headers which they share are instantiated once.
function(accel_compile_by_directory target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS ARGN)
    cmake_path(GET source PARENT_PATH directory)
    string(MAKE_C_IDENTIFIER "in_${directory}" group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# accel_launcher_options(TARGET) keeps the launcher quick to build. A target is compiled by
# directory, on accel::base's precompiled header unless it does without that library. The launcher's
# time goes into system calls, so optimising for size costs it nothing and compiles twice as fast.
function(accel_launcher_options target)
  get_target_property(sources ${target} SOURCES)
  accel_compile_by_directory(${target} ${sources})
  # A program gets -fPIE, with which the header would not fit.
  target_compile_options(${target} PRIVATE -fPIC $<$<NOT:$<CONFIG:Debug>>:-Os>)
  if(NOT target MATCHES "^accel_(os|contract|protocol_shared|base)$")
    target_precompile_headers(${target} REUSE_FROM accel_base)
  endif()
endfunction()

# accel_screen_module(NAME file): lib/accel/NAME.so, which draws with FTXUI.
function(accel_screen_module name source)
  add_library(accel_${name} MODULE ${source})
  target_link_libraries(accel_${name} PRIVATE ftxui::component)
  set_target_properties(accel_${name} PROPERTIES OUTPUT_NAME ${name} PREFIX ""
                        LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/accel")
  accel_compile_options(accel_${name})
endfunction()

# accel_library(NAME SOURCES file... [PUBLIC target...] [PRIVATE target...])
# The library accel::NAME, whose headers are included by their path under lib/. The include path
# that it gives leads to its own folder alone, so a target can include only what it links.
function(accel_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(accel_${name} STATIC ${arg_SOURCES})
  add_library(accel::${name} ALIAS accel_${name})
  target_link_libraries(accel_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  accel_compile_options(accel_${name})
  accel_launcher_options(accel_${name})

  file(RELATIVE_PATH folder "${PROJECT_SOURCE_DIR}/lib" "${CMAKE_CURRENT_SOURCE_DIR}")
  set(headers "${PROJECT_BINARY_DIR}/headers/${name}/lib")
  cmake_path(GET folder PARENT_PATH parent)
  file(MAKE_DIRECTORY "${headers}/${parent}")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${headers}/${folder}" SYMBOLIC)
  target_include_directories(accel_${name} PUBLIC $<BUILD_INTERFACE:${headers}>)
endfunction()

# accel_program(NAME SOURCES file... [LINK target...])
function(accel_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LINK})
  target_link_options(${name} PRIVATE LINKER:--as-needed)
  accel_compile_options(${name})
endfunction()
