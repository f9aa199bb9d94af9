// The calls of cuBLAS that torch's matrix products make. Like other kernels, they do nothing.
//
// cuBLAS's header is left out, so that the arguments that are ignored need not be spelled out.

constexpr int kSuccess = 0;

#define DOES_NOTHING(name) \
  int name() { return kSuccess; }

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cublasCreate_v2(void** handle) {
  *handle = new char;
  return kSuccess;
}

int cublasDestroy_v2(void* handle) {
  delete static_cast<char*>(handle);
  return kSuccess;
}

int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void*,
                                   int* algorithms_found) {
  *algorithms_found = 1;
  return kSuccess;
}

DOES_NOTHING(cublasGetMathMode)
DOES_NOTHING(cublasGetPointerMode_v2)
DOES_NOTHING(cublasSetMathMode)
DOES_NOTHING(cublasSetPointerMode_v2)
DOES_NOTHING(cublasSetSmCountTarget)
DOES_NOTHING(cublasSetStream_v2)
DOES_NOTHING(cublasSetWorkspace_v2)

DOES_NOTHING(cublasDgemmStridedBatched)
DOES_NOTHING(cublasDgemm_v2)
DOES_NOTHING(cublasDotEx)
DOES_NOTHING(cublasGemmEx)
DOES_NOTHING(cublasGemmStridedBatchedEx)
DOES_NOTHING(cublasLtMatmul)
DOES_NOTHING(cublasSdot_v2)
DOES_NOTHING(cublasSgemmEx)
DOES_NOTHING(cublasSgemmStridedBatched)
DOES_NOTHING(cublasSgemm_v2)
DOES_NOTHING(cublasSgemv_v2)

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
