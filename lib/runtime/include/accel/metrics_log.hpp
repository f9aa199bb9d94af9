#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include <accel/fwd.hpp>

namespace accel {

/// Metrics in JSON Lines. Rank 0 appends to the file, and on the other ranks this does nothing.
class ACCEL_API MetricsLog {
 public:
  MetricsLog(const Accelerator& accelerator, std::filesystem::path path);

  /// Writes one line: "step", "time" and the values, with null for one that is not finite.
  /// A line that cannot be written gives a warning and does not stop the training.
  void write(std::int64_t step, const std::map<std::string, double>& values);

 private:
  std::filesystem::path path_;
  std::ofstream file_;
};

}  // namespace accel
