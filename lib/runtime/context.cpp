#include "context.hpp"

#include <strings.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <stdexcept>

#include <ATen/Context.h>
#include <ATen/ops/from_blob.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "comm/connect.hpp"
#include "comm/cuda.hpp"
#include "observer/observer.hpp"
#include "process/heartbeat.hpp"
#include "process/system.hpp"

namespace accel::detail {
namespace {

using contract::Identity;

bool is_any_of(const std::string& value, std::initializer_list<const char*> words) {
  return std::ranges::any_of(words,
                             [&](auto word) { return strcasecmp(value.c_str(), word) == 0; });
}

bool is_on(const char* name) { return is_any_of(variable(name), {"true", "1", "yes", "on"}); }

int number_in(const char* name) { return std::strtol(variable(name).c_str(), nullptr, 10); }

/// On the first call, line-buffers stdout, starts reporting progress to `accel launch`, and makes
/// SIGUSR1 request a checkpoint. Returns this process's local rank.
int set_up_process(const std::optional<Identity>& identity) {
  static std::once_flag once;
  std::call_once(once, [&] {
    // Line-buffer stdout. A launcher reads it through a pipe, where the default block buffering
    // would delay the program's lines.
    std::fflush(stdout);
    std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
    open_board(number_in(contract::kSlot));
    start_observer(number_in(contract::kSlot), identity);
    note_save_requests();
  });
  if (!identity) return 0;
  // With --virtual_local_rank, LOCAL_RANK is 0 on every rank, so take the real local rank from
  // ACCEL_LOCAL_RANK.
  const int place = number_in(contract::kLocalRank);
  const bool fits = identity->local_rank == 0 && place < identity->local_world_size;
  return fits ? place : identity->local_rank;
}

/// Returns the first GPU, from `preferred` on, that no other rank has claimed, and claims it in
/// c10d's key-value store. A scheduler such as Slurm may give several ranks the same few GPUs in
/// any pattern, and without `accel launch` nothing else assigns them.
int free_gpu(const Identity& identity, int preferred, int gpus, std::chrono::milliseconds timeout) {
  c10d::Store& store = *connect_once(identity, timeout).store;
  for (int step = 0; step < gpus; ++step) {
    const int gpu = (preferred + step) % gpus;
    if (store.add("gpu/" + cuda::unique_id(gpu), 1) == 1) return gpu;
  }
  return preferred;
}

at::Device claim_device(const std::optional<Identity>& identity, int local_rank,
                        const AcceleratorOptions& options) {
  if (options.cpu || is_on(contract::kUseCpu)) return at::kCPU;
  const int gpus = cuda::device_count();
  if (gpus == 0) {
    if (local_rank == 0 && access("/dev/nvidiactl", F_OK) == 0) {
      notice("running on the CPU, because " + cuda::why_no_devices());
    }
    return at::kCPU;
  }
  const bool shares = identity && gpus > 1 && gpus < identity->local_world_size &&
                      variable(contract::kSlot).empty();
  static const int gpu =
      shares ? free_gpu(*identity, local_rank % gpus, gpus, options.timeout) : local_rank % gpus;
  const at::Device device(at::kCUDA, static_cast<c10::DeviceIndex>(gpu));
  cuda::make_current(device.index());
  return device;
}

Precision configured_precision() {
  const std::string name = variable(contract::kMixedPrecision);
  if (is_any_of(name, {"", "no"})) return Precision::fp32;
  if (is_any_of(name, {"bf16"})) return Precision::bf16;
  if (is_any_of(name, {"fp16"})) return Precision::fp16;
  throw std::runtime_error(c10::str("the C++ runtime cannot do the mixed precision '", name, "' (",
                                    contract::kMixedPrecision, "); choose no, bf16 or fp16"));
}

Precision choose_precision(std::optional<Precision> wanted, at::Device device) {
  const Precision precision = wanted ? *wanted : configured_precision();
  if (precision == Precision::bf16 && device.is_cuda() && !cuda::has_bf16(device.index())) {
    throw std::runtime_error(
        c10::str(device, " cannot do bf16, which needs compute capability 8.0; choose fp16"));
  }
  return precision;
}

std::map<std::string, at::Generator> generators_of(at::Device device) {
  std::map<std::string, at::Generator> found{
      {"cpu", at::globalContext().defaultGenerator(at::kCPU)}};
  if (device.is_cuda()) found.emplace("cuda", at::globalContext().defaultGenerator(device));
  return found;
}

}  // namespace

Context::Context(const std::optional<Identity>& identity, const AcceleratorOptions& options)
    : local_rank(set_up_process(identity)),
      debug(options.debug || is_on(contract::kDebugMode)),
      device(claim_device(identity, local_rank, options)),
      precision(choose_precision(options.precision, device)),
      group(identity, device, debug, options.timeout) {
  constexpr std::array kSharding{"ACCELERATE_USE_FSDP", "ACCELERATE_USE_DEEPSPEED",
                                 "ACCELERATE_USE_MEGATRON_LM"};
  if (group.rank() == 0 && std::ranges::any_of(kSharding, is_on)) {
    notice("FSDP, DeepSpeed and Megatron-LM need Python; each C++ rank holds the whole model");
  }
}

void Context::sum_and_vote(std::vector<double>& values) {
  const Requests mine = pending_requests();
  const std::size_t votes = values.size();
  for (const bool vote : {mine.save, mine.stop_signal == SIGINT, mine.stop_signal == SIGTERM}) {
    values.push_back(vote);
  }
  group.all_reduce(at::from_blob(values.data(), {std::ssize(values)}, at::kDouble), Reduction::sum);
  if (values[votes] > 0) requests.save = true;
  if (values[votes + 1] > 0) requests.stop_signal = SIGINT;
  if (values[votes + 2] > 0) requests.stop_signal = SIGTERM;
  values.resize(votes);
}

StateDict Context::random_state() const {
  StateDict state;
  for (auto& [name, generator] : generators_of(device)) {
    const std::scoped_lock lock(generator.mutex());
    state[name] = generator.get_state();
  }
  return state;
}

void Context::load_random_state(const StateDict& state) const {
  for (auto& [name, generator] : generators_of(device)) {
    const std::scoped_lock lock(generator.mutex());
    if (state.contains(name)) generator.set_state(state.at(name));
  }
}

}  // namespace accel::detail
