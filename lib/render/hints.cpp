#include "render/hints.hpp"

#include <fmt/format.h>

#include "render/evidence.hpp"

namespace accel::render {
namespace {

/// Returns a line of Python without its comment and its closing colon.
std::string statement_text(std::string_view code) {
  constexpr std::size_t kLongest = 100;
  return analysis::safe_line(text::trim(code.substr(0, code.find('#')), " :"), kLongest);
}

std::string only_some_ranks_text(const analysis::Hint& hint) {
  std::string words =
      fmt::format("only {} reached {}", name_ranks(hint.ranks), site_text(hint.site));
  if (hint.condition.line > 0)
    words += fmt::format(", because of '{}' in line {}", statement_text(hint.condition.code),
                         hint.condition.line);
  return words;
}

std::string uneven_loop_text(const analysis::Hint& hint, std::string_view advice) {
  std::string words = fmt::format("{} left the loop at {} before {}; {}", name_ranks(hint.others),
                                  site_text(hint.site), name_ranks(hint.ranks), advice);
  if (!hint.others_site.empty())
    words += ". If you already do, check that all ranks reach " + site_text(hint.others_site);
  return words;
}

}  // namespace

std::string hint_text(const analysis::Hint& hint) {
  using enum analysis::Hint::Kind;
  const std::string use_less_memory = "use fewer ranks or data loader workers, or smaller batches";
  std::string enter_the_same = "every rank must enter the same collectives";
  std::string leave_out_rank =
      "leave rank and world_size out of init_process_group, or take them from $RANK and "
      "$WORLD_SIZE";
  switch (hint.kind) {
    case none: break;

    case gpu_hidden_from_rank:
      return "NCCL cannot reach a GPU that is hidden from this rank, as under srun "
             "--gpus-per-task; "
             "use --gpus-per-node with --gpu-bind=none, or set NCCL_P2P_DISABLE=1";
    case no_peer_access:
      return "these GPUs cannot reach each other's memory; set NCCL_P2P_DISABLE=1";
    case ranks_share_gpu:
      return "two ranks are on one GPU. If the script uses cuda:0 in every rank, pass "
             "--virtual_local_rank, or call torch.cuda.set_device(LOCAL_RANK) first and use "
             "\"cuda\"; otherwise check --num_processes against --gpu_ids and CUDA_VISIBLE_DEVICES";
    case nccl_out_of_memory:
      return "NCCL found no free GPU memory, which torch's cache may hold; create the process "
             "groups and run a first collective before training, or lower the batch size";
    case nccl_versions_differ:
      return "the machines have different versions of NCCL; compare the output of 'accel env' on "
             "each machine";
    case no_such_interface:
      return "NCCL_SOCKET_IFNAME, in the environment or in nccl.conf, names no interface of this "
             "machine that is up; see 'ip addr'";
    case machine_unreachable:
      return "NCCL cannot reach another machine through the interface that it chose; set "
             "NCCL_SOCKET_IFNAME to an interface that all machines can reach, and check the "
             "firewall. 'accel test' checks each pair of machines";
    case cannot_pin_memory:
      return "InfiniBand cannot pin memory; raise 'ulimit -l' to unlimited, also in the "
             "scheduler's or the container's limits";
    case infiniband_failed:
      return "InfiniBand or RoCE failed between two machines; check ibstat, NCCL_IB_HCA and "
             "NCCL_IB_GID_INDEX. 'accel test' checks each pair of machines";
    case other_nccl_error:
      return "run again with NCCL_DEBUG=WARN to see NCCL's own explanation; 'accel test' checks "
             "the GPUs and the network";

    case driver_too_old:
      return "the NVIDIA driver is too old for the CUDA version that this torch was built for; "
             "'accel env' shows both versions";
    case sizes_differ:
      return "ranks passed tensors of different sizes to a collective; run again with --env "
             "TORCH_DISTRIBUTED_DEBUG=DETAIL to see the ranks and their shapes";
    case gpu_hardware_failed:
      return "the GPU's hardware failed; reset the GPU, or stop using this machine (dmesg shows "
             "the Xid error)";
    case kernel_failed:
      return "a kernel failed, often on an index that is out of range, such as a token id or a "
             "label. CUDA reports such errors late, so run again with --env CUDA_LAUNCH_BLOCKING=1 "
             "to see the line that caused it";
    case gpu_out_of_memory:
      return "the GPU ran out of memory; lower the batch size and accumulate gradients, use "
             "--mixed_precision bf16, or check with nvidia-smi what else holds memory";
    case host_out_of_memory: return "the host ran out of memory; " + use_less_memory;
    case wrong_device:
      return "a tensor is on the wrong device; if it was made on cuda:0 before this rank chose its "
             "GPU, try --virtual_local_rank, or call torch.cuda.set_device(LOCAL_RANK) first";
    case forked_after_cuda:
      return "the program forked after using CUDA; keep CUDA out of data loader workers, or start "
             "them with the 'spawn' method";
    case no_such_device:
      return "ranks and visible GPUs do not match; check --num_processes against --gpu_ids and "
             "CUDA_VISIBLE_DEVICES";
    case no_rank_variables:
      return "accel started one plain process and, like accelerate, did not set RANK or WORLD_SIZE "
             "for it. Pass --nproc_per_node 1 to get these variables, or a larger number to start "
             "more ranks";
    case missing_module:
      if (!hint.machine || hint.machine->python.empty())
        return "the job's Python lacks this module; install it, or activate another environment";
      return fmt::format(
          "the job's Python, {}, lacks this module; install it there, or choose another Python "
          "with --python",
          text::printable(hint.machine->python));
    case missing_library:
      return "a shared library is missing or has the wrong version; run ldd on the file that "
             "failed to load, and check LD_LIBRARY_PATH";
    case no_standard_input:
      return "this rank has no standard input; to use input() in a rank, or pdb without accel's "
             "observer, pass --stdin_rank with that rank's number";
    case store_port_taken: return "the port is taken; choose another with --main_process_port";
    case scripts_store_port_taken:
      return "the script chose this port itself, and it is taken; keep the MASTER_PORT that accel "
             "sets, or let only one rank open a store on a free port";
    case port_of_every_rank:
      return "if every rank opens this port, only one on each machine can succeed; open it only "
             "where LOCAL_RANK is 0, or add LOCAL_RANK to the port's number";
    case second_rank_zero:
      return "two processes think that they are rank 0; take the rank from $RANK, or leave it out "
             "of init_process_group";

    case oom_killed: {
      const std::uint64_t limit = hint.machine->memory_limit;
      return fmt::format("out of memory: the kernel killed {} in the job's cgroup{}; {}",
                         text::count(hint.machine->oom_kills, "process"),
                         limit > 0 ? ", whose limit is " + text::bytes(limit) : "",
                         use_less_memory);
    }
    case killed_from_outside:
      return "accel did not send this SIGKILL, and cannot tell who did; dmesg shows whether the "
             "kernel ran out of memory, and otherwise it was a user or a scheduler";
    case killed_with_memory_left:
      return "accel did not send this SIGKILL, and the job's cgroup counts 0 kills by the kernel "
             "for lack of memory; look for a user, a scheduler or a daemon such as earlyoom";
    case shared_memory_full:
      return fmt::format(
          "/dev/shm holds {} ({} free), and this error usually means that it filled up; enlarge it "
          "(docker run --shm-size) or use fewer data loader workers",
          text::bytes(hint.machine->shm_size), text::bytes(hint.machine->shm_free));

    case duplicate_rank:
      return fmt::format("two processes think that they are {}; {}", name_ranks(hint.ranks),
                         leave_out_rank);
    case wrong_world_size: return leave_out_rank;
    case same_collectives: return enter_the_same;
    case same_order: return enter_the_same + ", in the same order";
    case same_shapes:
      return fmt::format(
          "every rank must pass {} tensors of the same shape and type; pad them, or drop the last "
          "batch",
          hint.operation);
    case only_some_ranks: return only_some_ranks_text(hint) + "; " + enter_the_same;
    case uneven_batches:
      return uneven_loop_text(
          hint,
          "give every rank the same number of batches, and leave the loop on all ranks together");
    case uneven_loop: return uneven_loop_text(hint, "run the loop equally often on every rank");
    case unused_parameters:
      return fmt::format(
          "the backward pass at {} waits for gradients that {} did not send; if some parameters "
          "get no gradient there, pass find_unused_parameters=True to DistributedDataParallel",
          site_text(hint.site), name_ranks(hint.others));
    case gradients_differ:
      return "the ranks exchange different gradients; every rank must have the same model and use "
             "the same parameters, or DistributedDataParallel needs find_unused_parameters=True";
    case logged_keys_differ:
      return fmt::format(
          "in {}, Lightning waits for the other ranks to log a value; with sync_dist=True, every "
          "rank must log the same keys, equally often and in the same order",
          name_ranks(hint.ranks));
    case threads_share_group:
      return "two threads of one rank use the same process group, so the ranks enter their "
             "collectives in different orders; give the other thread its own group from "
             "new_group(), which dcp.async_save takes as process_group";
    case stale_lock:
      return "the job waits for a lock file that no rank seems to hold; if no other process does, "
             "a build that was killed has left the file, so delete it";
    case kept_alive_by_thread:
      return "the rank may have failed, with a thread keeping its process alive; if it did not "
             "fail, note that " +
             enter_the_same;
    case exit_code_hides_failure:
      return "the rank printed a traceback but exited with code 0; a rank that fails should exit "
             "with a non-zero code";
    case unrecorded_collective:
      return "the other ranks may be waiting for this rank in a collective that torch does not "
             "record, such as one inside a CUDA graph";
    case check_hardware:
      return "a device, the network or a file system may have failed; 'accel test' checks the "
             "devices and the network";
    case collective_in_handler:
      return "the other ranks do not know about the exception; do not call collectives in "
             "'finally' or 'except' blocks";
    case longer_timeout:
      return "if the rank is only slow, give init_process_group a longer timeout";
    case suspect_survivors:
      return fmt::format("the cause may be in {}, which did not exit", name_ranks(hint.ranks));
  }
  return "";
}

}  // namespace accel::render
