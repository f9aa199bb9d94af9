// Writes training metrics to a file in JSON Lines.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include <accel/fwd.hpp>

namespace accel {

/// Appends metrics to a file on rank 0, and does nothing on the other ranks.
class ACCEL_API MetricsLog {
 public:
  MetricsLog(const Accelerator& accelerator, std::filesystem::path path);

  /// Writes one line with "step", "time" and the values. A value that is not finite becomes null.
  /// If the write fails, a warning is printed and training goes on.
  void write(std::int64_t step, const std::map<std::string, double>& values);

 private:
  std::filesystem::path path_;
  std::ofstream file_;
};

}  // namespace accel
