#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "process/system.hpp"

namespace accel::detail {

/// A run's checkpoints on disk. Each is a folder checkpoint-N of files and their manifest, and has
/// that name only while it is complete.
class CheckpointFolder {
 public:
  struct Saved {
    std::filesystem::path path;
    int world_size = 0;
  };
  using WriteFile = std::function<void(const std::string& name, std::string_view bytes)>;

  CheckpointFolder(std::filesystem::path path, int keep) : path_(std::move(path)), keep_(keep) {}

  /// The newest checkpoint whose checksums hold. Newer ones are named, and set aside as
  /// checkpoint-N.damaged. Throws if there are checkpoints but none is usable.
  std::optional<Saved> newest_whole();

  /// Makes the next checkpoint from what `fill` writes, and only then removes the oldest.
  std::filesystem::path add(int world_size, const std::function<void(const WriteFile&)>& fill);

 private:
  struct Entry {
    long number;
    std::string suffix;  ///< Empty for a checkpoint that was completed.
    std::filesystem::path path;
  };

  /// The newest first.
  std::vector<Entry> entries() const;
  void claim();
  void prune() const;

  std::filesystem::path path_;
  int keep_;
  bool searched_ = false;
  Fd lock_;
};

}  // namespace accel::detail
