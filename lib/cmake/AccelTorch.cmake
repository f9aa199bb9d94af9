# Finds LibTorch and defines the target accel::torch, with ACCEL_TORCH_PREFIX, ACCEL_TORCH_VERSION
# and ACCEL_TORCH_CUDA. It takes conda's package, a LibTorch archive or the PyPI wheel: the one that
# Torch_ROOT, Torch_DIR or CMAKE_PREFIX_PATH names, or else the one that Python would import.
#
# LibTorch's own package is not used, because its CUDA builds refuse a machine with no CUDA toolkit.

if(TARGET accel::torch)
  return()
endif()

# Sets `out` to the prefix of the first LibTorch in one of the places given. A place may also be
# <prefix>/share/cmake, which PyTorch tells its users to pass, or the Torch folder in that.
function(_accel_torch_search out)
  set(${out} "" PARENT_SCOPE)
  foreach(place IN LISTS ARGN)
    string(REGEX REPLACE "/share/cmake(/Torch)?/*$" "" place "${place}")
    if(EXISTS "${place}/lib/libtorch_cpu.so")
      # conda's Python package has links to the libraries, and no headers.
      file(REAL_PATH "${place}/lib/libtorch_cpu.so" library)
      cmake_path(SET home NORMALIZE "${library}/../..")
      foreach(prefix IN ITEMS "${place}" "${home}")
        if(EXISTS "${prefix}/include/torch/csrc/api/include/torch/version.h")
          file(REAL_PATH "${prefix}" prefix)
          set(${out} "${prefix}" PARENT_SCOPE)
          return()
        endif()
      endforeach()
    endif()
  endforeach()
endfunction()

function(_accel_torch_locate out)
  set(named ${Torch_ROOT} ${Torch_DIR} $ENV{Torch_ROOT} $ENV{Torch_DIR})
  list(FILTER named EXCLUDE REGEX "-NOTFOUND$")
  if(named)
    list(GET named 0 named)
    _accel_torch_search(prefix "${named}")
    if(NOT prefix)
      message(FATAL_ERROR "There is no LibTorch in ${named}. Torch_ROOT must name the folder that "
                          "has lib/libtorch_cpu.so and include/torch.")
    endif()
  else()
    string(REPLACE ":" ";" inherited "$ENV{CMAKE_PREFIX_PATH}")
    _accel_torch_search(prefix ${CMAKE_PREFIX_PATH} ${inherited})
  endif()
  if(NOT prefix)
    find_package(Python3 QUIET COMPONENTS Interpreter)
    if(Python3_FOUND)
      execute_process(
        COMMAND "${Python3_EXECUTABLE}" -c
                "import importlib.util as u; print(*u.find_spec('torch').submodule_search_locations)"
        OUTPUT_VARIABLE package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    endif()
    _accel_torch_search(prefix ${package} ${CMAKE_SYSTEM_PREFIX_PATH})
  endif()
  if(NOT prefix)
    message(FATAL_ERROR "LibTorch was not found. Pass -DTorch_ROOT=<its folder>, or activate a "
                        "Python environment that has torch. -DACCEL_RUNTIME=OFF builds accel's "
                        "launcher alone, which needs no LibTorch.")
  endif()
  set(${out} "${prefix}" PARENT_SCOPE)
endfunction()

function(_accel_torch_version out prefix)
  set(parts "")
  foreach(header IN ITEMS csrc/api/include/torch/version.h headeronly/version.h)
    if(NOT parts AND EXISTS "${prefix}/include/torch/${header}")
      file(STRINGS "${prefix}/include/torch/${header}" parts
           REGEX "^#define TORCH_VERSION_(MAJOR|MINOR|PATCH) ")
    endif()
  endforeach()
  list(TRANSFORM parts REPLACE "^.* " "")
  list(JOIN parts "." version)
  if(version VERSION_LESS 2.10 OR version VERSION_GREATER_EQUAL 2.17)
    message(FATAL_ERROR "accel needs LibTorch 2.10 to 2.16, but ${prefix} has ${version}. "
                        "Choose another with -DTorch_ROOT=<its folder>.")
  endif()
  set(${out} "${version}" PARENT_SCOPE)
endfunction()

# A function that returns a std::string links only if both sides mean the same std::string.
function(_accel_torch_check_abi prefix)
  if(ACCEL_TORCH_ABI_CHECKED STREQUAL "${prefix} ${CMAKE_CXX_FLAGS}")
    return()
  endif()
  try_compile(fits SOURCE_FROM_CONTENT abi.cpp
              "#include <string>
               namespace c10 { std::string demangle(const char*); }
               int main() { return c10::demangle(\"i\").empty(); }"
              LINK_LIBRARIES "${prefix}/lib/libc10.so"
              LINK_OPTIONS LINKER:--allow-shlib-undefined
              OUTPUT_VARIABLE output NO_CACHE)
  if(NOT fits)
    message(FATAL_ERROR "${output}\nThe C++ ABI of the LibTorch in ${prefix} does not fit "
                        "${CMAKE_CXX_COMPILER} with the flags '${CMAKE_CXX_FLAGS}'. Official builds "
                        "need libstdc++ and _GLIBCXX_USE_CXX11_ABI=1: drop -stdlib=libc++ and "
                        "-D_GLIBCXX_USE_CXX11_ABI=0, or choose another LibTorch with -DTorch_ROOT.")
  endif()
  set(ACCEL_TORCH_ABI_CHECKED "${prefix} ${CMAKE_CXX_FLAGS}" CACHE INTERNAL "")
endfunction()

function(_accel_torch_import prefix)
  add_library(accel::torch INTERFACE IMPORTED)
  target_include_directories(accel::torch INTERFACE "${prefix}/include/torch/csrc/api/include"
                                                    "${prefix}/include")
  target_compile_features(accel::torch INTERFACE cxx_std_20)
  target_compile_definitions(accel::torch INTERFACE USE_DISTRIBUTED USE_C10D_GLOO)
  find_package(Threads REQUIRED)
  target_link_libraries(accel::torch INTERFACE Threads::Threads)
  # LibTorch finds its own dependencies when it is loaded.
  target_link_options(accel::torch INTERFACE LINKER:--allow-shlib-undefined)
  foreach(library IN ITEMS torch_cuda c10_cuda torch_cpu c10)
    if(EXISTS "${prefix}/lib/lib${library}.so")
      add_library(accel::${library}_library SHARED IMPORTED)
      set_target_properties(accel::${library}_library PROPERTIES
                            IMPORTED_LOCATION "${prefix}/lib/lib${library}.so"
                            IMPORTED_SONAME "lib${library}.so")
      target_link_libraries(accel::torch INTERFACE accel::${library}_library)
    endif()
  endforeach()
endfunction()

_accel_torch_locate(ACCEL_TORCH_PREFIX)
_accel_torch_version(ACCEL_TORCH_VERSION "${ACCEL_TORCH_PREFIX}")
_accel_torch_check_abi("${ACCEL_TORCH_PREFIX}")
_accel_torch_import("${ACCEL_TORCH_PREFIX}")
set(ACCEL_TORCH_CUDA OFF)
if(TARGET accel::torch_cuda_library)
  set(ACCEL_TORCH_CUDA ON)
endif()
message(STATUS "LibTorch ${ACCEL_TORCH_VERSION} (CUDA ${ACCEL_TORCH_CUDA}): ${ACCEL_TORCH_PREFIX}")
