#include "analysis/hints.hpp"

#include <array>
#include <csignal>

#include <fmt/format.h>

#include "base/text.hpp"

namespace accel::analysis {
namespace {

struct Hint {
  std::string_view signs;  ///< Any of these, in the rank's last words.
  std::string_view advice;
};

// The first that fits is given. NCCL's words are those of its releases 2.19 to 2.30.
constexpr auto kHints = std::to_array<Hint>({
    {"Cuda failure 101|Cuda failure 'invalid device ordinal'|failed to peer with device|"
     "cudaIpcGetMemHandle failed",
     "NCCL cannot reach a GPU that is hidden from this rank, as under srun --gpus-per-task; use "
     "--gpus-per-node with --gpu-bind=none, or set NCCL_P2P_DISABLE=1"},
    {"Cuda failure 217|peer access is not supported",
     "these GPUs cannot reach each other's memory; set NCCL_P2P_DISABLE=1"},
    {"Multiple Ranks are using the same GPU|Duplicate GPU detected",
     "two ranks are on one GPU. If the script uses cuda:0 in every rank, pass "
     "--virtual_local_rank, or call torch.cuda.set_device(LOCAL_RANK) first and use \"cuda\"; "
     "otherwise check --num_processes against --gpu_ids and CUDA_VISIBLE_DEVICES"},
    {"Cuda failure 2 'out of memory'|Cuda failure 'out of memory'|Failed to CUDA calloc|"
     "Failed to CUDA malloc",
     "NCCL found no free GPU memory, which torch's cache may hold; make the process groups and run "
     "a "
     "first collective before training, or lower the batch size"},
    {"CUDA driver version is insufficient|NVIDIA driver on your system is too old",
     "the driver is older than this torch's CUDA; 'accel env' shows both versions"},
    {"Mismatched NCCL version|NCCL version mismatch",
     "the machines have different versions of NCCL; compare their 'accel env'"},
    {"no socket interface found",
     "NCCL_SOCKET_IFNAME, in the environment or in nccl.conf, names no interface of this machine "
     "that is up; see 'ip addr'"},
    {"exceeded error retry count|socketStartConnect: Connect to|socketPollConnect: ",
     "NCCL cannot reach another machine through the interface that it chose; set "
     "NCCL_SOCKET_IFNAME "
     "to one that all reach, and check the firewall. 'accel test' tries the machines in pairs"},
    {"ibv_reg_mr|ibv_create_cq failed|ibv_create_qp failed",
     "InfiniBand cannot pin memory; raise 'ulimit -l' to unlimited, also in the scheduler's or the "
     "container's limits"},
    {"NET/IB: Got completion|NET/IB : Got completion|NET/IB: Got CQE with error|ibv_modify_qp "
     "failed",
     "InfiniBand or RoCE failed between two machines; check ibstat, NCCL_IB_HCA and "
     "NCCL_IB_GID_INDEX. 'accel test' tries the machines in pairs"},
    {"message truncated : receiving|Message truncated : received",
     "ranks passed tensors of different sizes to a collective; "
     "--env TORCH_DISTRIBUTED_DEBUG=DETAIL names them"},
    {"uncorrectable ECC error|uncorrectable NVLink error",
     "the GPU's hardware failed; reset it, or take the machine out (see dmesg for its Xid)"},
    {"device-side assert triggered|an illegal memory access was encountered",
     "a kernel failed, often on an index that is out of range, such as a token id or a label. The "
     "error shows at a later line than its cause; --env CUDA_LAUNCH_BLOCKING=1 finds that line"},
    {"CUDA out of memory|CUDA error: out of memory|OutOfMemoryError|CUBLAS_STATUS_ALLOC_FAILED",
     "the GPU ran out of memory; lower the batch size and accumulate gradients, use "
     "--mixed_precision bf16, or check with nvidia-smi what else holds memory"},
    {"MemoryError|std::bad_alloc|can't allocate memory|Cannot allocate memory",
     "the host ran out of memory; use fewer ranks or data loader workers, or smaller batches"},
    {"Expected all tensors to be on the same device|found at least two devices|"
     "Expected tensor on cuda:",
     "a tensor is on the wrong device; if it was made on cuda:0 before this rank chose its GPU, "
     "try --virtual_local_rank, or call torch.cuda.set_device(LOCAL_RANK) first"},
    {"Cannot re-initialize CUDA in forked subprocess",
     "the program forked after using CUDA; keep CUDA out of data loader workers, or start them "
     "with the 'spawn' method"},
    {"invalid device ordinal|Invalid device id",
     "ranks and visible GPUs do not match; check --num_processes against --gpu_ids and "
     "CUDA_VISIBLE_DEVICES"},
    {"environment variable RANK expected",
     "a job of one process gets no rank variables, as under accelerate; pass --nproc_per_node 1 "
     "for torchrun's, or a larger number for more ranks"},
    {"No module named",
     "the job's Python lacks this module; 'accel env' shows which Python that is, and --python "
     "chooses another"},
    {"error while loading shared libraries|cannot open shared object file|undefined symbol",
     "a shared library is missing or of another version; check with ldd, and LD_LIBRARY_PATH"},
    {"EOFError: EOF when reading a line|BdbQuit",
     "this rank has no standard input; --stdin_rank gives it to one rank, for input() or pdb"},
    {"Address already in use|address already in use|EADDRINUSE",
     "the port is taken; choose another with --main_process_port"},
    {"ncclSystemError|ncclUnhandledCudaError|ncclInternalError|ncclInvalidUsage",
     "run again with NCCL_DEBUG=WARN for NCCL's own account; 'accel test' checks the GPUs and the "
     "network"},
});

std::string killed_hint(const Outcome& machine) {
  const std::string limit =
      machine.memory_limit > 0 ? ", whose limit is " + text::bytes(machine.memory_limit) : "";
  constexpr std::string_view kAdvice = "use fewer ranks or data loader workers, or smaller batches";
  if (machine.oom_kills > 0) {
    return fmt::format("out of memory: the kernel killed {} in the job's cgroup{}; {}",
                       text::count(machine.oom_kills, "process"), limit, kAdvice);
  }
  return "accel did not send this; the host is likely out of memory (see dmesg), unless a user or "
         "a scheduler killed it";
}

}  // namespace

std::string hint_for(const RankRef& culprit) {
  const std::string& words = culprit->words.text;
  const auto died_of = [&](int signal, std::string_view as_a_loader_reports_it) {
    return culprit->status.signal == signal || text::contains(words, as_a_loader_reports_it);
  };
  if (died_of(SIGKILL, "killed by signal: Killed")) return killed_hint(*culprit.machine);
  if (died_of(SIGBUS, "killed by signal: Bus error") || text::contains(words, "/dev/shm/nccl")) {
    return fmt::format(
        "/dev/shm holds {} ({} free), and this error usually means that it filled up; enlarge it "
        "(docker run --shm-size) or use fewer data loader workers",
        text::bytes(culprit.machine->shm_size), text::bytes(culprit.machine->shm_free));
  }
  // accel has reserved the port of the workers' store, on which only rank 0 should listen.
  const bool is_true_zero = culprit->rank == 0 && culprit->position.claimed_rank == 0;
  if (!is_true_zero &&
      text::contains(words, "DistNetworkError: The server socket has failed to listen") &&
      text::contains(words, fmt::format("port: {},", culprit.machine->store_port))) {
    return "two processes think that they are rank 0; take the rank from $RANK, or leave it out of "
           "init_process_group";
  }
  return hint_for_words(words);
}

std::string hint_for_words(std::string_view words) {
  for (const Hint& hint : kHints) {
    for (const std::string& sign : text::split(hint.signs, "|")) {
      if (text::contains(words, sign)) {
        return std::string(hint.advice);
      }
    }
  }
  return "";
}

}  // namespace accel::analysis
