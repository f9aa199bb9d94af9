#include "diagnose/hints.hpp"

#include <array>
#include <csignal>

#include <fmt/format.h>

#include "base/text.hpp"

namespace accel::diagnose {
namespace {

struct Hint {
  std::string_view signs;  ///< Any of these, in the rank's last words.
  std::string_view advice;
};

constexpr auto kHints = std::to_array<Hint>({
    {"CUDA out of memory|CUDA error: out of memory|OutOfMemoryError|CUBLAS_STATUS_ALLOC_FAILED",
     "the GPU ran out of memory; lower the batch size and accumulate gradients, use "
     "--mixed_precision bf16, or check with nvidia-smi what else holds memory"},
    {"MemoryError|std::bad_alloc|can't allocate memory|Cannot allocate memory",
     "the host ran out of memory; use fewer ranks or data loader workers, or smaller batches"},
    {"Expected all tensors to be on the same device|found at least two devices",
     "a tensor is on the wrong device; if it was made on cuda:0 before this rank chose its GPU, "
     "try --virtual_local_rank"},
    {"Cannot re-initialize CUDA in forked subprocess",
     "the program forked after using CUDA; keep CUDA out of data loader workers, or start them "
     "with the 'spawn' method"},
    {"invalid device ordinal|Invalid device id|Duplicate GPU detected",
     "ranks and visible GPUs do not match; check --num_processes against --gpu_ids and "
     "CUDA_VISIBLE_DEVICES"},
    {"No module named",
     "the job's Python lacks this module; 'accel env' shows which Python that is, and --python "
     "chooses another"},
    {"error while loading shared libraries|cannot open shared object file|undefined symbol",
     "a shared library is missing or of another version; check with ldd, and LD_LIBRARY_PATH"},
    {"EOFError: EOF when reading a line|BdbQuit",
     "this rank has no standard input; --stdin_rank gives it to one rank, for input() or pdb"},
    {"Address already in use|address already in use|EADDRINUSE",
     "the port is taken; choose another with --main_process_port"},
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
        "/dev/shm holds {} ({} free), and a bus error usually means that it filled up; enlarge it "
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
  for (const Hint& hint : kHints) {
    for (const std::string& sign : text::split(hint.signs, "|")) {
      if (text::contains(words, sign)) {
        return std::string(hint.advice);
      }
    }
  }
  return "";
}

}  // namespace accel::diagnose
