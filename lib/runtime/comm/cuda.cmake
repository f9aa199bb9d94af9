# Adds CUDA support to the runtime if LibTorch has it. No CUDA code is compiled, so only headers are
# needed: those beside conda's LibTorch or the PyPI wheel, or else those of a CUDA toolkit.

option(ACCEL_REQUIRE_CUDA "Fail rather than build a runtime that cannot use GPUs" OFF)
set(level WARNING)
if(ACCEL_REQUIRE_CUDA)
  set(level FATAL_ERROR)
endif()

# Sets `out` to the NCCL version that LibTorch was compiled against. LibTorch may load another one.
function(_accel_nccl_of_torch out)
  if(NOT ACCEL_NCCL_ASKED STREQUAL "${ACCEL_TORCH_PREFIX} ${ACCEL_TORCH_VERSION}")
    try_run(status compiled SOURCE_FROM_CONTENT nccl_version.cpp
            "#include <cstdint>
             #include <cstdio>
             namespace torch::cuda::nccl { std::uint64_t version(); }
             int main() {
               const std::uint64_t v = torch::cuda::nccl::version();
               std::printf(\"<%d.%d.%d>\", int(v >> 32), int(v >> 16 & 65535), int(v & 65535));
             }"
            LINK_LIBRARIES "${ACCEL_TORCH_PREFIX}/lib/libtorch_cuda.so"
            LINK_OPTIONS LINKER:--allow-shlib-undefined "LINKER:-rpath,${ACCEL_TORCH_PREFIX}/lib"
            COMPILE_OUTPUT_VARIABLE complaints RUN_OUTPUT_VARIABLE said NO_CACHE)
    if(NOT said MATCHES "<([0-9.]+)>")
      message(FATAL_ERROR "${complaints}${said}\nThe LibTorch in ${ACCEL_TORCH_PREFIX} cannot be "
                          "loaded, so its version of NCCL is unknown. Add the folders of the "
                          "libraries that it lacks to LD_LIBRARY_PATH.")
    endif()
    set(ACCEL_NCCL_VERSION "${CMAKE_MATCH_1}" CACHE INTERNAL "")
    set(ACCEL_NCCL_ASKED "${ACCEL_TORCH_PREFIX} ${ACCEL_TORCH_VERSION}" CACHE INTERNAL "")
  endif()
  set(${out} "${ACCEL_NCCL_VERSION}" PARENT_SCOPE)
endfunction()

# Fails unless the nccl.h in `folder` matches LibTorch's NCCL. LibTorch's headers embed an
# ncclConfig_t, whose size changes with NCCL's minor releases.
function(_accel_require_same_nccl folder)
  _accel_nccl_of_torch(wanted)
  file(STRINGS "${folder}/nccl.h" parts REGEX "^#define NCCL_(MAJOR|MINOR) ")
  list(TRANSFORM parts REPLACE "^.* " "")
  list(JOIN parts "." found)
  string(FIND "${wanted}" "${found}." place)
  if(NOT place EQUAL 0)
    message(FATAL_ERROR "${folder}/nccl.h is that of NCCL ${found}, but LibTorch was built with "
                        "${wanted}, and the two would corrupt memory. Install that version's "
                        "header, and pass -DNCCL_ROOT=<the folder that has include/nccl.h>.")
  endif()
endfunction()

set(lacking "")
if(ACCEL_TORCH_CUDA)
  file(GLOB places "${ACCEL_TORCH_PREFIX}" "${ACCEL_TORCH_PREFIX}/targets/*"
       "${ACCEL_TORCH_PREFIX}/../nvidia/*")
  set(cuda_includes "")
  # nccl.h goes first on the include path, since the other folders may have another nccl.h.
  foreach(header IN ITEMS nccl.h cuda_runtime.h crt/host_config.h nv/target cublas_v2.h cusparse.h
                          cusolverDn.h)
    unset(folder)
    find_path(folder ${header} HINTS ${NCCL_ROOT} ${places} ${CUDAToolkit_ROOT} ENV CUDA_HOME
              ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES include include/cccl NO_CMAKE_PATH
              NO_CACHE)
    if(NOT folder)
      list(APPEND lacking ${header})
      continue()
    endif()
    list(APPEND cuda_includes "${folder}")
    if(header STREQUAL nccl.h)
      _accel_require_same_nccl("${folder}")
    endif()
  endforeach()
endif()

if(ACCEL_TORCH_CUDA AND NOT lacking)
  target_sources(accel_runtime PRIVATE comm/cuda.cpp)
  target_include_directories(accel_runtime SYSTEM PRIVATE ${cuda_includes})
  set_target_properties(accel_runtime PROPERTIES ACCEL_CUDA_INCLUDES "${cuda_includes}")
  set_source_files_properties(comm/cuda.cpp PROPERTIES COMPILE_DEFINITIONS USE_C10D_NCCL)
  return()
endif()

target_sources(accel_runtime PRIVATE comm/no_cuda.cpp)
if(lacking)
  list(JOIN lacking ", " lacking)
  message(${level} "accel's runtime cannot use GPUs: LibTorch has CUDA, but these headers were not "
                   "found: ${lacking}. Pass -DCUDAToolkit_ROOT=<a CUDA toolkit with NCCL>.")
elseif(ACCEL_REQUIRE_CUDA)
  message(FATAL_ERROR "The LibTorch in ${ACCEL_TORCH_PREFIX} has no CUDA.")
endif()
