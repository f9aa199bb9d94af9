#include "analysis/hints.hpp"

#include <array>
#include <csignal>

#include <fmt/format.h>

#include "base/text.hpp"

namespace accel::analysis {
namespace {

struct KnownError {
  Hint::Kind kind;
  std::string_view signs;  ///< Parts of the error's messages, separated by '|'. One must occur.
};

// The first entry that matches is used. NCCL's messages are those of its releases 2.19 to 2.30.
constexpr auto kKnownErrors = [] {
  using enum Hint::Kind;
  return std::to_array<KnownError>({
      {gpu_hidden_from_rank,
       "Cuda failure 101|Cuda failure 'invalid device ordinal'|failed to peer with device|"
       "cudaIpcGetMemHandle failed"},
      {no_peer_access, "Cuda failure 217|peer access is not supported"},
      {ranks_share_gpu, "Multiple Ranks are using the same GPU|Duplicate GPU detected"},
      {nccl_out_of_memory,
       "Cuda failure 2 'out of memory'|Cuda failure 'out of memory'|Failed to CUDA calloc|"
       "Failed to CUDA malloc"},
      {driver_too_old,
       "CUDA driver version is insufficient|NVIDIA driver on your system is too old"},
      {nccl_versions_differ, "Mismatched NCCL version|NCCL version mismatch"},
      {no_such_interface, "no socket interface found"},
      {machine_unreachable,
       "exceeded error retry count|socketStartConnect: Connect to|socketPollConnect: "},
      {cannot_pin_memory, "ibv_reg_mr|ibv_create_cq failed|ibv_create_qp failed"},
      {infiniband_failed,
       "NET/IB: Got completion|NET/IB : Got completion|NET/IB: Got CQE with error|"
       "ibv_modify_qp failed"},
      {sizes_differ, "message truncated : receiving|Message truncated : received"},
      {gpu_hardware_failed, "uncorrectable ECC error|uncorrectable NVLink error"},
      {kernel_failed, "device-side assert triggered|an illegal memory access was encountered"},
      {gpu_out_of_memory,
       "CUDA out of memory|CUDA error: out of memory|OutOfMemoryError|CUBLAS_STATUS_ALLOC_FAILED"},
      {host_out_of_memory,
       "MemoryError|std::bad_alloc|can't allocate memory|Cannot allocate memory"},
      {wrong_device,
       "Expected all tensors to be on the same device|found at least two devices|"
       "Expected tensor on cuda:"},
      {forked_after_cuda, "Cannot re-initialize CUDA in forked subprocess"},
      {no_such_device, "invalid device ordinal|Invalid device id"},
      {no_rank_variables, "environment variable RANK expected"},
      {missing_module, "No module named"},
      {missing_library,
       "error while loading shared libraries|cannot open shared object file|undefined symbol"},
      {no_standard_input, "EOFError: EOF when reading a line|BdbQuit"},
      {port_taken, "Address already in use|address already in use|EADDRINUSE"},
      {other_nccl_error,
       "ncclSystemError|ncclUnhandledCudaError|ncclInternalError|ncclInvalidUsage"},
  });
}();

}  // namespace

Hint hint_for(const RankRef& culprit) {
  using enum Hint::Kind;
  const std::string messages = culprit->error.messages();
  const auto died_of = [&](int signal, std::string_view data_loaders_message) {
    return culprit->status.signal == signal || text::contains(messages, data_loaders_message);
  };
  if (died_of(SIGKILL, "killed by signal: Killed"))
    return {culprit.machine->oom_kills > 0 ? oom_killed : killed_from_outside, culprit.machine};
  if (died_of(SIGBUS, "killed by signal: Bus error") || text::contains(messages, "/dev/shm/nccl"))
    return {shared_memory_full, culprit.machine};
  // accel has reserved MASTER_PORT for rank 0. So a process that fails to listen on that port must
  // be a second one that takes itself for rank 0.
  const bool is_true_zero = culprit->rank == 0 && culprit->snapshot.claimed_rank == 0;
  if (!is_true_zero &&
      text::contains(messages, "DistNetworkError: The server socket has failed to listen") &&
      text::contains(messages, fmt::format("port: {},", culprit.machine->store_port))) {
    return {second_rank_zero};
  }
  return {hint_for_error(culprit->error).kind, culprit.machine};
}

Hint hint_for_error(const RankError& error) {
  const std::string messages = error.messages();
  for (const KnownError& known : kKnownErrors) {
    for (const std::string& sign : text::split(known.signs, "|")) {
      if (text::contains(messages, sign)) return {known.kind};
    }
  }
  return {};
}

}  // namespace accel::analysis
