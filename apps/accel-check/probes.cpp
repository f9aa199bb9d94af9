#include "probes.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <iomanip>

#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <torch/nn/module.h>
#include <torch/optim/sgd.h>
#include <torch/version.h>

#include <accel/accelerator.hpp>
#include <accel/contract.hpp>

namespace accel::check {
namespace {

using nlohmann::json;

/// Returns test data whose values differ by rank and by position. The values are small integers, so
/// their sums are exact, and the tensor is large enough to be sent in several pieces.
at::Tensor pattern(int rank) { return ((at::arange(100'003) + rank) % 251).to(at::kFloat); }

at::Tensor own_pattern(const Accelerator& accelerator) {
  return pattern(accelerator.rank()).to(accelerator.device());
}

json compare(const at::Tensor& found, const at::Tensor& wanted) {
  const bool fits = found.sizes() == wanted.sizes();
  return {{"wrong", fits ? found.cpu().ne(wanted).sum().item<std::int64_t>() : wanted.numel()}};
}

/// Returns the GPU's UUID, or its index if the driver cannot tell. Indices cannot be compared
/// between ranks, which may see different GPUs. The driver's functions are looked up at run time,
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

/// Returns a name that is equal on two ranks only if they share a device. For a CPU rank, the
/// process counts as the device.
std::string device_name(const Accelerator& accelerator) {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  const at::Device device = accelerator.device();
  if (!device.is_cpu()) return c10::str("GPU ", gpu_uuid(device.index()), " on ", host.data());
  return c10::str("process ", ::getpid(), " of rank ", accelerator.rank(), " on ", host.data());
}

json probe_broadcast(const Accelerator& accelerator, const json& /*request*/) {
  std::vector<at::Tensor> found, wanted;
  for (const int root : {0, accelerator.world_size() - 1}) {
    accelerator.broadcast(found.emplace_back(own_pattern(accelerator)), root);
    wanted.push_back(pattern(root));
  }
  return compare(at::cat(found), at::cat(wanted));
}

json probe_all_gather(const Accelerator& accelerator, const json& /*request*/) {
  const auto part = [](int rank) { return (at::arange(1000 + rank % 3) + rank).to(at::kFloat); };
  std::vector<at::Tensor> wanted(accelerator.world_size());
  for (int rank = 0; rank < std::ssize(wanted); ++rank) wanted[rank] = part(rank);
  return compare(accelerator.gather(part(accelerator.rank()).to(accelerator.device())),
                 at::cat(wanted));
}

json probe_all_reduce(const Accelerator& accelerator, const json& /*request*/) {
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
  return compare(at::cat(found), at::cat({sum, min, max}));
}

json probe_sharding(const Accelerator& accelerator, const json& request) {
  const at::Tensor samples = at::arange(request.at("samples").get<std::int64_t>());
  auto loader = accelerator.shard({samples}, {.batch_size = 64, .shuffle = true, .seed = 1});
  std::vector<at::Tensor> seen;
  for (const Batch& batch : loader.epoch()) {
    seen.push_back(accelerator.gather_for_metrics(batch.data, batch));
  }
  return compare(at::msort(at::cat(seen)), samples);
}

json probe_random_state(const Accelerator& accelerator, const json& /*request*/) {
  accelerator.set_seed(0, /*per_rank=*/true);
  accelerator.sync_random_state();
  const at::Tensor draws = at::cat({at::rand({8}), at::rand({8}, accelerator.device()).cpu()});
  const float* first = draws.const_data_ptr<float>();
  return {{"draws", std::vector(first, first + draws.numel())}};
}

json probe_precision(const Accelerator& accelerator, const json& /*request*/) {
  const Precision precision = accelerator.precision();
  const at::ScalarType type = precision == Precision::bf16   ? at::kBFloat16
                              : precision == Precision::fp16 ? at::kHalf
                                                             : at::kFloat;
  const at::Tensor matrix = at::eye(16, accelerator.device()) * 3;
  const Autocast autocast(accelerator);
  const at::Tensor product = at::mm(matrix, matrix).cpu();
  return {{"name", to_string(precision)},
          {"supported",
           product.scalar_type() == type && at::equal(product.to(at::kFloat), at::eye(16) * 9)}};
}

/// A two-layer model with fixed initial weights, so that every copy on every rank starts equal.
struct Model : torch::nn::Module {
  explicit Model(at::Device device)
      : hidden(
            register_parameter("hidden", at::arange(128.0).sin().view({8, 16}).div(2).to(device))),
        out(register_parameter("out", at::arange(16.0).cos().view({16, 1}).div(2).to(device))) {}

  /// The first column of `rows` is the target, and the other columns are the inputs.
  at::Tensor loss(const at::Tensor& rows) const {
    return at::mse_loss(rows.slice(1, 1).mm(hidden).tanh().mm(out), rows.slice(1, 0, 1));
  }
  at::Tensor weights() const { return at::cat({hidden.flatten(), out.flatten()}).detach().cpu(); }

  at::Tensor hidden;
  at::Tensor out;
};

json probe_training(const Accelerator& accelerator, const json& /*request*/) {
  constexpr std::int64_t kSteps = 5, kRows = 4;
  constexpr double kRate = 0.1;
  const int ranks = accelerator.world_size();
  const at::Tensor data = at::arange(9.0 * kSteps * kRows * ranks)
                              .mul(0.37)
                              .sin()
                              .view({kSteps, -1, 9})
                              .to(accelerator.device());

  Model shared(accelerator.device()), alone(accelerator.device());
  torch::optim::SGD optimizer(shared.parameters(), kRate), own_optimizer(alone.parameters(), kRate);
  // The loss scale is too small to overflow. An overflow would skip an update, which the reference
  // model `alone` never does.
  auto trainer = accelerator.prepare(shared, optimizer, {.scaler = {.initial_scale = 16}});
  for (const at::Tensor& batch : data.unbind()) {
    trainer.step([&] { return shared.loss(accelerator.split_between_processes(batch)); });
    trainer.flush();  // Updates after every batch, despite --gradient_accumulation_steps.

    own_optimizer.zero_grad();
    alone.loss(batch).backward();
    own_optimizer.step();
  }

  return {{"gap", (shared.weights() - alone.weights()).abs().max().item<double>()},
          {"tolerance", accelerator.precision() == Precision::fp32 ? 1e-4 : 1e-2}};
}

json probe_time(const Accelerator& accelerator, const json& request) {
  const at::Tensor tensor =
      at::zeros({request.at("bytes").get<std::int64_t>() / 4}, accelerator.device());
  std::vector<double> times(request.at("repeats").get<std::size_t>());
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    accelerator.all_reduce(tensor);
    if (!tensor.is_cpu()) tensor[0].item();  // Reading a value waits until the GPU has finished.
    time = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  return {{"seconds", times}};
}

json probe_exchange(const Accelerator& accelerator, const json& request) {
  return {{"texts", accelerator.gather(request.at("text").get<std::string>())}};
}

json probe_barrier(const Accelerator& accelerator, const json& /*request*/) {
  accelerator.barrier();
  return json::object();
}

/// Starts the job's TCPStore on rank 0, unless the launcher hosts it. The runtime would start it
/// only when the ranks connect, but check_pairs() needs it earlier. Setting kUseAgentStore makes
/// the runtime join this store later, as it would join a launcher's.
void host_store() {
  const contract::Variables variables = contract::current_variables();
  const contract::Identity self = contract::read_identity(variables).value();
  const auto agent = variables.find(contract::kUseAgentStore);
  if (self.rank != 0 || (agent != variables.end() && agent->second == "True")) return;
  [[maybe_unused]] static const auto* const store =
      new c10d::TCPStore(self.master_addr, {.port = static_cast<std::uint16_t>(self.master_port),
                                            .isServer = true,
                                            .waitWorkers = false});
  setenv(contract::kUseAgentStore, "True", /*replace=*/1);
}

json connect(std::optional<Accelerator>& accelerator, const json& request) {
  for (const auto& [name, value] : request.at("variables").get<contract::Variables>())
    setenv(name.c_str(), value.c_str(), /*replace=*/1);
  const std::chrono::duration<double> timeout(request.at("timeout").get<double>());
  accelerator.emplace(
      AcceleratorOptions{.timeout = std::chrono::ceil<std::chrono::seconds>(timeout)});
  const std::string backend = accelerator->backend();
  return {{"rank", accelerator->rank()},
          {"size", accelerator->world_size()},
          {"backend", backend == "none" ? "no backend" : backend},
          {"library", "LibTorch " TORCH_VERSION},
          {"device", c10::str(accelerator->device().type())},
          {"device_name", device_name(*accelerator)}};
}

}  // namespace

json answer(const json& request) try {
  static const std::map<std::string, json (*)(const Accelerator&, const json&)> kProbes{
      {"exchange", probe_exchange},         {"barrier", probe_barrier},
      {"broadcast", probe_broadcast},       {"all-gather", probe_all_gather},
      {"all-reduce", probe_all_reduce},     {"sharding", probe_sharding},
      {"random state", probe_random_state}, {"precision", probe_precision},
      {"training", probe_training},         {"time", probe_time}};
  static std::optional<Accelerator> accelerator;
  const std::string what = request.at("do");
  if (kProbes.contains(what)) return kProbes.at(what)(accelerator.value(), request);
  if (what == "connect") return connect(accelerator, request);
  if (what == "open_store") host_store();
  if (what == "close") accelerator.reset();
  return json::object();
} catch (const c10::Error& error) {
  return {{"error", error.what_without_backtrace()}};
} catch (const std::exception& error) {
  return {{"error", error.what()}};
}

}  // namespace accel::check
