#include "check/checks.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/format.h>

namespace accel::check {
namespace {

constexpr auto kSameBuild = "install the same torch on every machine";

Finding check_world_size(Rank& rank, const char* /*name*/, bool /*inject_fault*/) {
  const auto answers = std::ssize(rank.exchange(""));
  const std::optional<int>& asked = rank.options.world_size;
  if (asked.value_or(answers) == answers)
    return {fmt::format("{}{}", answers, asked ? ", as asked" : "")};
  return {.problem = fmt::format("{} processes were asked for, but the job has {}; check "
                                 "--num_processes and --num_machines on every machine",
                                 *asked, answers)};
}

Finding check_devices(Rank& rank, const char* /*name*/, bool inject_fault) {
  const text::Strings names = rank.exchange(rank.connection.at("device_name"));
  const std::string& own = names.at(inject_fault ? 0 : rank.self.rank);
  if (const auto first = std::ranges::find(names, own) - names.begin(); first != rank.self.rank) {
    return {.problem = fmt::format("it shares {} with rank {}; start one process for each GPU, and "
                                   "check --gpu_ids and CUDA_VISIBLE_DEVICES",
                                   own, first)};
  }
  if (rank.connection.at("device") != "cpu") return {"one for each rank"};
  if (!rank.is_set_up_for_gpus()) return {"a CPU process for each rank"};
  const std::string library = rank.connection.at("library");
  return {.problem = fmt::format(
              "the job is set up for GPUs, but {} sees none; {}, or pass --cpu", library,
              rank.options.script.empty()
                  ? "pass --worker python, or build accel against a LibTorch with CUDA"
                  : "install a build of torch for this hardware")};
}

Finding check_barrier(Rank& rank, const char* name, bool /*inject_fault*/) {
  rank.ask(name);
  return {"every rank arrived"};
}

Finding check_collective(Rank& rank, const char* name, bool inject_fault) {
  if (rank.ask(name).at("wrong") == 0 && !inject_fault) return {"exact"};
  return {.problem = "it got a wrong result; " + rank.network_fix()};
}

Finding check_sharding(Rank& rank, const char* name, bool inject_fault) {
  constexpr int kSamples = 1009;
  if (rank.ask(name, {{"samples", kSamples}}).at("wrong") == 0 && !inject_fault)
    return {fmt::format("each of {} samples once", kSamples)};
  return {.problem = fmt::format("its shard repeats or misses samples; {}", kSameBuild)};
}

Finding check_random_state(Rank& rank, const char* name, bool inject_fault) {
  const text::Strings draws = rank.exchange(rank.ask(name).at("draws").dump());
  if (draws.at(rank.self.rank) == draws.front() && !inject_fault)
    return {"ranks draw the same numbers"};
  return {.problem = fmt::format(
              "it draws different random numbers than rank 0 from the same state; {}", kSameBuild)};
}

Finding check_precision(Rank& rank, const char* name, bool inject_fault) {
  const nlohmann::json seen = rank.ask(name);
  const std::string precision = seen.at("name");
  if (const std::string first = rank.exchange(precision).front(); first != precision) {
    return {.problem =
                fmt::format("it has {} and rank 0 has {}; give every machine the same config",
                            precision, first)};
  }
  if (seen.at("supported") == true && !inject_fault) return {precision};
  return {.problem = fmt::format("its {} does not compute in {}; choose another --mixed_precision",
                                 rank.connection.value("device", ""), precision)};
}

Finding check_training(Rank& rank, const char* name, bool inject_fault) {
  const nlohmann::json seen = rank.ask(name);
  // JSON has no NaN, so a gap that is NaN arrives as null.
  const double gap = seen.at("gap").is_number() ? seen.at("gap").get<double>() + inject_fault : NAN;
  if (gap < seen.at("tolerance").get<double>())
    return {fmt::format("weights within {:.0e} of one process's", gap)};
  return {.problem =
              fmt::format("its weights differ by {:.1e} from those of training in one process; {}",
                          gap, rank.network_fix())};
}

/// Returns the median time of `repeats` all-reduces.
double seconds_to_all_reduce(Rank& rank, int bytes, int repeats) {
  std::vector<double> times =
      rank.ask("time", {{"bytes", bytes}, {"repeats", repeats}}).at("seconds");
  std::ranges::sort(times);
  return times.at(repeats / 2);
}

Finding check_latency(Rank& rank, const char* /*name*/, bool /*inject_fault*/) {
  return {
      fmt::format("{:.1f} us to all-reduce 4 KiB", seconds_to_all_reduce(rank, 4 << 10, 25) * 1e6)};
}

Finding check_bandwidth(Rank& rank, const char* /*name*/, bool /*inject_fault*/) {
  const double rate = (16 << 20) / seconds_to_all_reduce(rank, 16 << 20, 5);
  return {fmt::format("{:.2f} GB/s to all-reduce 16 MiB", rate / 1e9)};
}

constexpr auto kChecks = std::to_array<Check>({
    {"world size", Check::plain, check_world_size},
    {"devices", Check::injectable, check_devices},
    {"barrier", Check::plain, check_barrier},
    {"broadcast", Check::injectable, check_collective},
    {"all-gather", Check::injectable, check_collective},
    {"all-reduce", Check::injectable, check_collective},
    {"sharding", Check::injectable, check_sharding},
    {"random state", Check::injectable, check_random_state},
    {"precision", Check::injectable, check_precision},
    {"training", Check::injectable, check_training},
    {"latency", Check::timing, check_latency},
    {"bandwidth", Check::timing, check_bandwidth},
});

}  // namespace

std::span<const Check> checks() { return kChecks; }

}  // namespace accel::check
