// Reads, writes and verifies manifest.json, which lists a checkpoint's files and their checksums.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>

namespace accel::detail {

/// Thrown when a checkpoint's files differ from what was written.
struct DamagedCheckpoint : std::runtime_error {
  using runtime_error::runtime_error;
};

/// The contents of a checkpoint's manifest.json.
struct Manifest {
  static constexpr int kFormat = 2;

  struct Summary {
    std::int64_t bytes;
    std::uint32_t crc32;
  };

  /// Reads manifest.json in the folder `checkpoint`. Throws DamagedCheckpoint if it is missing or
  /// corrupt, and std::runtime_error if it is intact but of a newer format.
  static Manifest read(const std::filesystem::path& checkpoint);
  /// Writes manifest.json, and returns once the file is on disk.
  void write(const std::filesystem::path& checkpoint) const;
  /// Throws DamagedCheckpoint unless every file has the recorded size and checksum.
  void verify(const std::filesystem::path& checkpoint) const;

  int format = kFormat;
  int world_size = 1;
  bool finite = true;  ///< False if the saved weights have NaN or infinity.
  std::optional<double> loss;
  std::map<std::string, Summary> files;
  std::uint32_t crc32 = 0;  ///< The checksum of all other fields. Only `read` sets it.
};

}  // namespace accel::detail
