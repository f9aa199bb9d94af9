// Tests the plan for one machine: its ranks, devices, variables and CPU binding.
#include "plan/setup.hpp"

using namespace accel;
using text::Strings;

TEST_CASE("how many ranks") {
  CHECK(Setup().each("RANK") == "-");
  CHECK(Setup(3).each("RANK") == "0 1 2");
  CHECK(Setup(1).each("RANK") == "-");
  CHECK(Setup(3).file("distributed_type", "MULTI_GPU").each("RANK") == "0 1 2");
  CHECK(Setup(3).file("distributed_type", "MULTI_GPU").file("num_processes", "1").each("RANK") ==
        "0");
  CHECK(Setup(3).file("distributed_type", "NO").each("RANK") == "-");
  CHECK(Setup(3).flag("standalone", "true").each("RANK") == "0");
  CHECK(Setup(2).flag("nproc_per_node", "auto").each("RANK") == "0 1");
  CHECK(Setup().flag("nproc_per_node", "auto").ranks().size() == 16);
  CHECK(Setup().file("num_processes", "8").flag("nproc_per_node", "2").each("RANK") == "0 1");
  CHECK_CONTAINS(Setup().flag("nproc_per_node", "gpu").refusal(), "give a number");
  CHECK_CONTAINS(Setup().flag("nproc_per_node", "2").flag("num_processes", "3").refusal(),
                 "differ");
}

TEST_CASE("a file that says NO runs one process, unless a flag gives the count") {
  Setup setup;
  setup.file("distributed_type", "NO").file("num_processes", "2");
  CHECK(setup.each("RANK") == "-");
  CHECK_CONTAINS(setup.warnings(), "runs one process");
  CHECK(setup.flag("num_processes", "2").each("RANK") == "0 1");
}

TEST_CASE("one machine uses loopback whatever the file says") {
  CHECK(Setup().file("num_processes", "2").file("main_process_ip", "gpu-box").each("MASTER_ADDR") ==
        "127.0.0.1 127.0.0.1");
}

TEST_CASE("CPU ranks share the cores") {
  CHECK(Setup().flag("num_processes", "3").each("OMP_NUM_THREADS") == "5 5 5");
  CHECK(Setup(2).each("OMP_NUM_THREADS") == "1 1");
  CHECK(Setup().inherit("OMP_NUM_THREADS", "2").each("OMP_NUM_THREADS") == "-");
  CHECK(Setup().flag("num_processes", "2").each("ACCELERATE_USE_CPU") == "true true");
}

TEST_CASE("--cpu overrides the file's engine") {
  Setup setup(2);
  setup.file("distributed_type", "FSDP").file("num_processes", "2").flag("use_cpu", "true");
  CHECK(setup.each("ACCELERATE_USE_FSDP") == "- -");
  CHECK(setup.each("ACCELERATE_USE_CPU") == "true true");
  CHECK_CONTAINS(setup.warnings(), "overrides");
}

TEST_CASE("the job never leaves the granted GPUs") {
  const auto within = [](const char* granted, const char* ids) {
    return Setup(8).inherit("CUDA_VISIBLE_DEVICES", granted).flag("gpu_ids", ids);
  };
  CHECK(within("4,5", "all").each("CUDA_VISIBLE_DEVICES") == "- -");
  CHECK(within("4,5", "5").each("CUDA_VISIBLE_DEVICES") == "5");
  CHECK(within("GPU-a,GPU-b", "1").each("CUDA_VISIBLE_DEVICES") == "GPU-b");
  CHECK_CONTAINS(within("4,5", "1").warnings(), "so the job uses 5");
  CHECK_CONTAINS(within("4,5", "3").refusal(), "outside CUDA_VISIBLE_DEVICES=4,5");
  CHECK_CONTAINS(Setup(2).flag("gpu_ids", "2").refusal(), "this machine has 2 GPUs");

  Setup isolated = within("GPU-a,GPU-b", "all").flag("virtual_local_rank", "true");
  CHECK(isolated.each("CUDA_VISIBLE_DEVICES") == "GPU-a GPU-b");
  CHECK(isolated.each("LOCAL_RANK") == "0 0");
}

TEST_CASE("each vendor has its own variable") {
  CHECK(
      Setup().file("distributed_type", "MULTI_XPU").flag("gpu_ids", "1").each("ZE_AFFINITY_MASK") ==
      "1");
  CHECK(Setup()
            .file("distributed_type", "MULTI_NPU")
            .flag("gpu_ids", "1")
            .each("ASCEND_RT_VISIBLE_DEVICES") == "1");
}

TEST_CASE("RTX 40 cards on an old driver lose peer-to-peer") {
  CHECK(Setup(2, "GeForce RTX 4090", "535.104.05").each("NCCL_P2P_DISABLE") == "1 1");
  CHECK(Setup(2, "GeForce RTX 4090", "550.40.07").each("NCCL_P2P_DISABLE") == "- -");
  CHECK(Setup(2, "A100", "535.104.05").each("NCCL_IB_DISABLE") == "- -");
}

TEST_CASE("DeepSpeed's own file is checked before any rank starts") {
  const auto deepspeed = [] { return Setup(1).file("distributed_type", "DEEPSPEED"); };
  CHECK(deepspeed()
            .file("gradient_accumulation_steps", "auto")
            .each("ACCELERATE_GRADIENT_ACCUMULATION_STEPS") == "auto");
  CHECK_CONTAINS(deepspeed().file("deepspeed_config_file", "absent").refusal(), "does not exist");
  CHECK_CONTAINS(
      deepspeed().file("deepspeed_config_file", "ds.json").file("zero_stage", "2").refusal(),
      "conflicts with zero_stage (c.yaml:1)");
  CHECK(Setup().file("deepspeed_config_file", "absent").refusal().empty());
}

TEST_CASE("variables of the file and of the flags add up") {
  const Setup setup = Setup().file("env", "A=file").file("env", "B=file").flag("env", "A=flag");
  CHECK(setup.each("A") == "flag");
  CHECK(setup.each("B") == "file");
}

TEST_CASE("XLA") {
  const auto xla = [] {
    return Setup().file("distributed_type", "TPU").file("num_processes", "8");
  };
  CHECK(xla().flag("mixed_precision", "bf16").each("XLA_USE_BF16") == "1");
  CHECK_CONTAINS(text::join(xla().job().argv, " "), "xla.py --function main --processes 8 -- t.py");
  CHECK_CONTAINS(xla().inherit("PJRT_DEVICE", "CPU").refusal(), "do not work across processes");
  CHECK_CONTAINS(xla().inherit("USE_TORCH_XLA", "0").refusal(), "USE_TORCH_XLA");
  CHECK(Setup().each("USE_TORCH_XLA") == "0");
  CHECK(Setup().inherit("USE_TORCH_XLA", "1").each("USE_TORCH_XLA") == "-");
}

TEST_CASE("binding") {
  // The machine has one socket with two NUMA nodes. Each node has two caches and four cores. GPUs 0
  // and 1 are on the second node.
  const auto pinned = [](const char* mode) {
    Setup setup(3);
    setup.host.topology = {.sockets = {{0, 1, 2, 3, 4, 5, 6, 7}},
                           .numa_nodes = {{0, 1, 2, 3}, {4, 5, 6, 7}},
                           .l3_caches = {{0, 1}, {2, 3}, {4, 5}, {6, 7}},
                           .cores = {{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}},
                           .near_gpu = {{4, 5, 6, 7}, {4, 5, 6, 7}, {0, 1, 2, 3}}};
    Strings sets;
    for (const auto& rank : setup.flag("numa_binding", mode).ranks())
      sets.push_back(text::ranges(rank.cpus));
    return text::join(sets, " ");
  };
  CHECK(pinned("node") == "4-7 4-7 0-3");
  CHECK(pinned("socket") == "0-7 0-7 0-7");
  CHECK(pinned("exclusive") == "4-5 6-7 0-3");
  CHECK(pinned("core-complex") == "4-5 6-7 0-1");
  CHECK_CONTAINS(Setup().flag("enable_cpu_affinity", "true").warnings(), "hwloc");
}

namespace {

Setup task_of_four(Setup setup) {
  setup.host.environment.insert({{"SLURM_JOB_ID", "7"},
                                 {"SLURM_STEP_ID", "0"},
                                 {"SLURM_STEP_NUM_TASKS", "4"},
                                 {"SLURM_PROCID", "3"}});
  return setup;
}

Setup with_torch(int devices, const char* kind = "xpu") {
  Setup setup;
  setup.host.ask_torch = [=](const host::Vendor*) {
    host::Accelerators found{.gpus = std::vector<host::Gpu>()};
    for (int index = 0; index < devices; ++index) found.gpus->push_back({.index = index});
    found.vendor = devices > 0 ? host::vendor_in_torch(kind) : nullptr;
    return found;
  };
  return setup;
}

}  // namespace

TEST_CASE("tasks that are bound to their cores keep them all") {
  Setup bound = task_of_four(Setup());
  CHECK(bound.each("OMP_NUM_THREADS") == "4");
  bound.host.cores = 2;
  bound.host.parents_cores = 8;
  CHECK(bound.each("OMP_NUM_THREADS") == "2");
  bound.host.parents_cores = 2;
  CHECK(bound.inherit("SLURM_CPUS_PER_TASK", "2").each("OMP_NUM_THREADS") == "2");
}

TEST_CASE("a task that sees only some GPUs is shown the other ranks' too, if it can open them") {
  Setup machine(8);
  for (host::Gpu& gpu : *machine.host.accelerators.gpus)
    gpu.uuid = "GPU-" + std::to_string(gpu.index);
  const auto seen = [](const Setup& task, int place, const Strings& machine_devices) {
    plan::Membership membership = plan::as_configured(task.job());
    membership.devices = {place};
    membership.machine_devices = machine_devices;
    const Environment variables = plan::assign(task.job(), membership, {})[0].variables;
    return variables.at("LOCAL_RANK") + " of " + variables.at("CUDA_VISIBLE_DEVICES");
  };
  CHECK(task_of_four(machine).each("LOCAL_RANK") == "3");
  CHECK(seen(task_of_four(machine).inherit("CUDA_VISIBLE_DEVICES", "4,5,6,7"), 1, {}) ==
        "3 of 4,7,6,5");

  Setup bound = task_of_four(machine).inherit("CUDA_VISIBLE_DEVICES", "2");
  CHECK(bound.each("CUDA_VISIBLE_DEVICES") == "<auto>,<auto>,<auto>,2");
  CHECK(seen(bound, 0, {"GPU-7", "GPU-4", "GPU-5", "GPU-2"}) == "3 of 7,4,5,2");
  CHECK_CONTAINS(bound.inherit("SLURM_GPUS_ON_NODE", "2").refusal(), "--virtual_local_rank");
}

TEST_CASE("a Python job is refused where a cgroup hides the other tasks' GPUs") {
  Setup confined = task_of_four(Setup(1)).inherit("CUDA_VISIBLE_DEVICES", "0");
  CHECK_CONTAINS(confined.refusal(), "--virtual_local_rank");
  confined.flag("virtual_local_rank", "true");
  CHECK(confined.each("LOCAL_RANK") + confined.each("ACCEL_LOCAL_RANK") == "03");
}

TEST_CASE("torch counts what nothing else can, and only when that is needed") {
  CHECK(with_torch(8).file("distributed_type", "MULTI_GPU").ranks().size() == 8);
  CHECK(with_torch(8).file("distributed_type", "MULTI_GPU").job().devices.label == "XPU");

  Setup intel = with_torch(8);
  intel.host.accelerators.vendor = host::vendor_of("MULTI_XPU");
  CHECK(intel.ranks().size() == 8);
  intel.host.ask_torch = [](const host::Vendor*) -> host::Accelerators { throw Error("it broke"); };
  CHECK_CONTAINS(intel.warnings(), "it broke); starting 1 rank");
  CHECK(intel.flag("num_processes", "2").warnings().empty());
}

TEST_CASE("ranks that are meant for GPUs and have none are refused") {
  Setup setup = with_torch(0).file("distributed_type", "FSDP").file("num_processes", "2");
  CHECK_CONTAINS(setup.refusal(), "torch sees none");
  CHECK_CONTAINS(setup.flag("use_cpu", "true").job().summary, "2 ranks, CPU, fp32");
}

TEST_CASE("one rank where more may be meant gets a word") {
  CHECK_CONTAINS(Setup(8).flag("standalone", "true").warnings(), "7 of 8 GPUs stay idle");
  CHECK_CONTAINS(Setup(1).file("distributed_type", "MULTI_GPU").warnings(), "only one GPU");
  CHECK(Setup(8).flag("nproc_per_node", "1").warnings().empty());
}

TEST_CASE("num_processes takes the words of nproc_per_node, on each machine") {
  Setup setup = Setup(3).file("num_processes", "auto");
  CHECK(setup.each("RANK") == "0 1 2");
  setup.file("num_machines", "2").file("machine_rank", "1").file("main_process_ip", "a");
  CHECK(setup.each("RANK") + " of " + setup.each("WORLD_SIZE") == "3 4 5 of 6 6 6");
}

TEST_CASE("a block that is dropped gets one warning") {
  Setup setup = Setup(2).file("fsdp_version", "2").file("fsdp_offload_params", "true");
  CHECK(setup.warnings() ==
        "fsdp_config (c.yaml:1) has no effect without --use_fsdp, or distributed_type: FSDP");
  CHECK(setup.file("distributed_type", "FSDP").warnings().empty());
}

TEST_CASE("NCCL is given exactly one interface, unless it has a choice of its own") {
  const auto interface = [](const Setup& setup) {
    return lookup(plan::assign(setup.job(), {.interface = "eth1"}, {})[0].variables,
                  "NCCL_SOCKET_IFNAME");
  };
  Setup setup(2);
  CHECK(interface(setup) == "=eth1");
  setup.host.nccl_chooses_interface = true;
  CHECK(!interface(setup));
}
