#include "checks.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <iomanip>

#include <torch/nn/module.h>
#include <torch/optim/sgd.h>

#include <accel/accelerator.hpp>
#include <accel/contract.hpp>

namespace accel::check {
namespace {

constexpr const char* kSameBuild = "install the same accel and LibTorch on every machine";

/// What the check goes on to judge: `tensor`, or a falsified copy.
at::Tensor observed(const Subject& subject, const at::Tensor& tensor) {
  at::Tensor copy = tensor.detach().cpu().clone();
  if (subject.spoiled) copy.view(-1)[-1].add_(1);
  return copy;
}

void expect(const Subject& subject, const at::Tensor& found, const at::Tensor& wanted) {
  if (!at::equal(observed(subject, found), wanted)) {
    throw Failure("it got a wrong result; " + network_mend());
  }
}

/// Differs by rank and by place, sums exactly, and is large enough to travel in pieces.
at::Tensor pattern(int rank) { return ((at::arange(100'003) + rank) % 251).to(at::kFloat); }

at::Tensor own_pattern(const Accelerator& accelerator) {
  return pattern(accelerator.rank()).to(accelerator.device());
}

/// accel marks several ranks on the CPU as such, unless DeepSpeed chooses their device. Otherwise
/// only the hardware can tell.
bool is_set_up_for_gpus() {
  const auto variables = contract::current_variables();
  const auto use_cpu = variables.find(contract::kUseCpu);
  if (use_cpu != variables.end() && use_cpu->second == "true") return false;
  if (!variables.contains(contract::kLauncher)) return false;
  return (variables.contains("RANK") && !variables.contains("ACCELERATE_USE_DEEPSPEED")) ||
         ::access("/dev/nvidiactl", F_OK) == 0 || ::access("/dev/kfd", F_OK) == 0;
}

/// An index means nothing to another rank, which may see other GPUs. The driver is asked directly,
/// so that this program needs no CUDA headers.
std::string gpu_uuid(int index) {
  void* driver = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (driver == nullptr) return std::to_string(index);
  const auto get = reinterpret_cast<int (*)(int*, int)>(::dlsym(driver, "cuDeviceGet"));
  const auto identify =
      reinterpret_cast<int (*)(void*, int)>(::dlsym(driver, "cuDeviceGetUuid_v2"));
  int device = 0;
  std::array<unsigned char, 16> uuid{};
  if (!get || !identify || get(&device, index) != 0 || identify(uuid.data(), device) != 0) {
    return std::to_string(index);
  }
  std::ostringstream text;
  for (const int byte : uuid) text << std::hex << std::setfill('0') << std::setw(2) << byte;
  return text.str();
}

/// The same on two ranks only if they share a device. A CPU rank's device is its process.
std::string device_name(const Accelerator& accelerator) {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  const at::Device device = accelerator.device();
  if (!device.is_cpu()) return c10::str("GPU ", gpu_uuid(device.index()), " on ", host.data());
  return c10::str("process ", ::getpid(), " of rank ", accelerator.rank(), " on ", host.data());
}

std::string check_world_size(const Subject& subject) {
  const auto answers = std::ssize(subject.accelerator.gather("here"));
  if (subject.world_size.value_or(answers) != answers) {
    throw Failure(c10::str(*subject.world_size, " processes were asked for, and it is in a job of ",
                           answers, "; check --num_processes and --num_machines on every machine"));
  }
  return c10::str(answers, subject.world_size ? ", as asked" : "");
}

std::string check_devices(const Subject& subject) {
  const Accelerator& accelerator = subject.accelerator;
  const auto names = accelerator.gather(device_name(accelerator));
  const std::string& own = names[subject.spoiled ? 0 : accelerator.rank()];
  if (const auto first = std::ranges::find(names, own) - names.begin();
      first != accelerator.rank()) {
    throw Failure(c10::str("it shares ", own, " with rank ", first,
                           "; start one process for each GPU, and check --gpu_ids and "
                           "CUDA_VISIBLE_DEVICES"));
  }
  if (!accelerator.device().is_cpu()) return "one for each rank";
  if (is_set_up_for_gpus()) {
    throw Failure(
        "the job is set up for GPUs, but this LibTorch sees none; build accel against a "
        "CUDA build of LibTorch, or pass --worker python or --cpu");
  }
  return "a CPU process for each rank";
}

std::string check_barrier(const Subject& subject) {
  subject.accelerator.barrier();
  return "every rank came";
}

std::string check_broadcast(const Subject& subject) {
  const Accelerator& accelerator = subject.accelerator;
  std::vector<at::Tensor> found, wanted;
  for (const int root : {0, accelerator.world_size() - 1}) {
    accelerator.broadcast(found.emplace_back(own_pattern(accelerator)), root);
    wanted.push_back(pattern(root));
  }
  expect(subject, at::cat(found), at::cat(wanted));
  return "exact";
}

std::string check_all_gather(const Subject& subject) {
  const Accelerator& accelerator = subject.accelerator;
  const auto part = [](int rank) { return (at::arange(1000 + rank % 3) + rank).to(at::kFloat); };
  std::vector<at::Tensor> wanted(accelerator.world_size());
  for (int rank = 0; rank < std::ssize(wanted); ++rank) wanted[rank] = part(rank);
  expect(subject, accelerator.gather(part(accelerator.rank()).to(accelerator.device())),
         at::cat(wanted));
  return "exact";
}

std::string check_all_reduce(const Subject& subject) {
  const Accelerator& accelerator = subject.accelerator;
  at::Tensor sum = pattern(0), min = sum, max = sum;
  for (int rank = 1; rank < accelerator.world_size(); ++rank) {
    const at::Tensor theirs = pattern(rank);
    sum = sum + theirs;
    min = at::minimum(min, theirs);
    max = at::maximum(max, theirs);
  }
  std::vector<at::Tensor> found;
  for (const auto reduction : {Reduction::sum, Reduction::min, Reduction::max}) {
    found.push_back(accelerator.reduce(own_pattern(accelerator), reduction));
  }
  expect(subject, at::cat(found), at::cat({sum, min, max}));
  return "exact";
}

std::string check_sharding(const Subject& subject) {
  constexpr std::int64_t kSamples = 1009;
  const Accelerator& accelerator = subject.accelerator;
  const at::Tensor samples = at::arange(kSamples);
  auto loader = accelerator.shard({samples}, {.batch_size = 64, .shuffle = true, .seed = 1});
  std::vector<at::Tensor> seen;
  for (const Batch& batch : loader.epoch()) {
    seen.push_back(accelerator.gather_for_metrics(batch.data, batch));
  }
  if (!at::equal(at::msort(observed(subject, at::cat(seen))), samples)) {
    throw Failure(c10::str("the shards repeat or miss samples; ", kSameBuild));
  }
  return c10::str("each of ", kSamples, " samples once");
}

std::string check_random_state(const Subject& subject) {
  const Accelerator& accelerator = subject.accelerator;
  accelerator.set_seed(0, /*per_rank=*/true);
  accelerator.sync_random_state();
  const at::Tensor draws = at::cat({at::rand({64}), at::rand({64}, accelerator.device()).cpu()});
  const at::Tensor first = draws.clone();
  accelerator.broadcast(first);
  if (!at::equal(observed(subject, draws), first)) {
    throw Failure(c10::str("it draws other numbers than rank 0 from the same state; ", kSameBuild));
  }
  return "ranks draw the same numbers";
}

std::string check_precision(const Subject& subject) {
  const Accelerator& accelerator = subject.accelerator;
  const Precision precision = accelerator.precision();
  std::string name(to_string(precision));
  if (const std::string first = accelerator.gather(name).front(); first != name) {
    throw Failure(c10::str("it has ", name, " and rank 0 has ", first,
                           "; give every machine the same config"));
  }
  const at::ScalarType type = precision == Precision::bf16   ? at::kBFloat16
                              : precision == Precision::fp16 ? at::kHalf
                                                             : at::kFloat;
  const at::Tensor matrix = at::eye(16, accelerator.device()) * 3;
  const Autocast autocast(accelerator);
  const at::Tensor product = observed(subject, at::mm(matrix, matrix));
  if (product.scalar_type() != type || !at::equal(product.to(at::kFloat), at::eye(16) * 9)) {
    throw Failure(c10::str(accelerator.device(), " does not compute in ", name,
                           "; choose another --mixed_precision"));
  }
  return name;
}

/// Two layers whose weights are the same wherever and whenever they are made.
struct Model : torch::nn::Module {
  explicit Model(at::Device device)
      : hidden(
            register_parameter("hidden", at::arange(128.0).sin().view({8, 16}).div(2).to(device))),
        out(register_parameter("out", at::arange(16.0).cos().view({16, 1}).div(2).to(device))) {}

  /// The first column of `rows` is the target.
  at::Tensor loss(const at::Tensor& rows) const {
    return at::mse_loss(rows.slice(1, 1).mm(hidden).tanh().mm(out), rows.slice(1, 0, 1));
  }
  at::Tensor weights() const { return at::cat({hidden.flatten(), out.flatten()}).detach().cpu(); }

  at::Tensor hidden;
  at::Tensor out;
};

std::string check_training(const Subject& subject) {
  constexpr std::int64_t kSteps = 5, kRows = 4;
  constexpr double kRate = 0.1;
  const Accelerator& accelerator = subject.accelerator;
  const int ranks = accelerator.world_size();
  const at::Tensor data = at::arange(9.0 * kSteps * kRows * ranks)
                              .mul(0.37)
                              .sin()
                              .view({kSteps, -1, 9})
                              .to(accelerator.device());

  Model shared(accelerator.device()), alone(accelerator.device());
  torch::optim::SGD optimizer(shared.parameters(), kRate), own_optimizer(alone.parameters(), kRate);
  // A scale that cannot overflow, since one process alone skips no update.
  auto trainer = accelerator.prepare(shared, optimizer, {.scaler = {.initial_scale = 16}});
  for (const at::Tensor& batch : data.unbind()) {
    trainer.step([&] { return shared.loss(accelerator.split_between_processes(batch)); });
    trainer.flush();  // Whatever --gradient_accumulation_steps says.

    own_optimizer.zero_grad();
    alone.loss(batch).backward();
    own_optimizer.step();
  }

  const auto gap =
      (observed(subject, shared.weights()) - alone.weights()).abs().max().item<double>();
  std::ostringstream text;
  text << std::scientific << std::setprecision(0) << gap;
  if (!(gap < (accelerator.precision() == Precision::fp32 ? 1e-4 : 1e-2))) {
    throw Failure("its weights are " + text.str() + " from those of one process; " +
                  network_mend());
  }
  return "within " + text.str() + " of one process";
}

double seconds_to_all_reduce(const Accelerator& accelerator, std::int64_t bytes, int repeats) {
  const at::Tensor tensor = at::zeros({bytes / 4}, accelerator.device());
  std::vector<double> times(repeats);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    accelerator.all_reduce(tensor);
    if (!tensor.is_cpu()) tensor[0].item();  // Reading waits for the device.
    time = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[repeats / 2];
}

std::string check_latency(const Subject& subject) {
  const double seconds = seconds_to_all_reduce(subject.accelerator, 4 << 10, 25);
  return c10::str(std::fixed, std::setprecision(1), seconds * 1e6, " us to all-reduce 4 KiB");
}

std::string check_bandwidth(const Subject& subject) {
  const double rate = (16 << 20) / seconds_to_all_reduce(subject.accelerator, 16 << 20, 5);
  return c10::str(std::fixed, std::setprecision(2), rate / 1e9, " GB/s to all-reduce 16 MiB");
}

constexpr Check kChecks[] = {
    {"world size", Check::plain, check_world_size},
    {"devices", Check::spoilable, check_devices},
    {"barrier", Check::plain, check_barrier},
    {"broadcast", Check::spoilable, check_broadcast},
    {"all-gather", Check::spoilable, check_all_gather},
    {"all-reduce", Check::spoilable, check_all_reduce},
    {"sharding", Check::spoilable, check_sharding},
    {"random state", Check::spoilable, check_random_state},
    {"precision", Check::spoilable, check_precision},
    {"training", Check::spoilable, check_training},
    {"latency", Check::timing, check_latency},
    {"bandwidth", Check::timing, check_bandwidth},
};

}  // namespace

std::span<const Check> checks() { return kChecks; }

std::string network_mend() {
  return is_set_up_for_gpus()
             ? "try NCCL_P2P_DISABLE=1, a larger /dev/shm, or NCCL_SOCKET_IFNAME=<interface>"
             : "check the firewall, and set GLOO_SOCKET_IFNAME to an interface that all machines "
               "reach";
}

}  // namespace accel::check
