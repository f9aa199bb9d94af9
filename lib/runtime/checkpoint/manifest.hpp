#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>

namespace accel::detail {

/// A checkpoint is not as it was written.
struct Damage : std::runtime_error {
  using runtime_error::runtime_error;
};

/// What a checkpoint's manifest.json says.
struct Manifest {
  static constexpr int kFormat = 2;

  struct Summary {
    std::int64_t bytes;
    std::uint32_t crc32;
  };

  /// Throws Damage, or std::runtime_error for the whole manifest of a newer format.
  static Manifest read(const std::filesystem::path& checkpoint);
  /// Returns once it is on disk.
  void write(const std::filesystem::path& checkpoint) const;
  /// Throws Damage unless every file is as described.
  void verify(const std::filesystem::path& checkpoint) const;

  int format = kFormat;
  int world_size = 1;
  bool finite = true;  ///< Whether the weights were.
  std::optional<double> loss;
  std::map<std::string, Summary> files;
  std::uint32_t crc32 = 0;  ///< Of all the rest; set by `read`.
};

}  // namespace accel::detail
