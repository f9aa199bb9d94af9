# Gives the runtime its CUDA side if LibTorch has one. No CUDA code is compiled, so that takes only
# headers: those beside conda's LibTorch or the PyPI wheel, or else those of a toolkit.

option(ACCEL_REQUIRE_CUDA "Fail rather than build a runtime that cannot use GPUs" OFF)
set(level WARNING)
if(ACCEL_REQUIRE_CUDA)
  set(level FATAL_ERROR)
endif()

set(lacking "")
if(ACCEL_TORCH_CUDA)
  file(GLOB places "${ACCEL_TORCH_PREFIX}" "${ACCEL_TORCH_PREFIX}/targets/*"
       "${ACCEL_TORCH_PREFIX}/../nvidia/*")
  set(cuda_includes "")
  foreach(header IN ITEMS cuda_runtime.h crt/host_config.h nv/target cublas_v2.h cusparse.h
                          cusolverDn.h nccl.h)
    unset(folder)
    find_path(folder ${header} HINTS ${places} ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH
              PATHS /usr/local/cuda PATH_SUFFIXES include NO_CMAKE_PATH NO_CACHE)
    if(folder)
      list(APPEND cuda_includes "${folder}")
    else()
      list(APPEND lacking ${header})
    endif()
  endforeach()
endif()

if(ACCEL_TORCH_CUDA AND NOT lacking)
  target_sources(accel_runtime PRIVATE comm/cuda.cpp)
  target_include_directories(accel_runtime SYSTEM PRIVATE ${cuda_includes})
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
