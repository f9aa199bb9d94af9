// One way to time and to report, shared by accel's worker and Open MPI's.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

namespace bench {

/// Seconds on the clock that Python's time.monotonic reads.
inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// Tells the benchmark that this rank has got here.
inline void stamp(int world_size) {
  std::printf("{\"time\": %.6f, \"world_size\": %d}\n", now(), world_size);
  std::fflush(stdout);
}

/// The time of one call: the median of 11 batches of `calls`, after two to warm up. `finish` waits
/// for a device.
double seconds_per_call(long calls, auto call, auto finish) {
  std::vector<double> batches(13);
  for (double& batch : batches) {
    const double start = now();
    for (long i = 0; i < calls; ++i) call();
    finish();
    batch = (now() - start) / calls;
  }
  std::sort(batches.begin() + 2, batches.end());
  return batches[2 + 5];
}

inline long all_reduce_calls(long bytes) { return std::clamp((16L << 20) / bytes, 2L, 64L); }

inline void report(const std::string& backend, const std::vector<double>& seconds) {
  std::printf("{\"backend\": \"%s\", \"seconds\": [", backend.c_str());
  for (std::size_t i = 0; i < seconds.size(); ++i) std::printf("%s%g", i ? ", " : "", seconds[i]);
  std::puts("]}");
}

}  // namespace bench
