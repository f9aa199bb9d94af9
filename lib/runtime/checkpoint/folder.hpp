#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/files.hpp"
#include "checkpoint/manifest.hpp"

namespace accel::detail {

/// A checkpoint that is being written. Unless it is completed, nothing of it stays.
class Draft {
 public:
  explicit Draft(std::filesystem::path path);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  /// Where it will be.
  const std::filesystem::path& path() const { return path_; }
  File& add_file(const std::string& name);
  /// Sums and syncs the files, and gives the checkpoint its name.
  void complete(Manifest manifest);

 private:
  std::filesystem::path path_;
  std::filesystem::path partial_;
  std::map<std::string, File> files_;
};

/// A run's checkpoints on disk. Each is a folder checkpoint-N of files and their manifest, and has
/// that name only while it is complete.
class CheckpointFolder {
 public:
  struct Saved {
    std::filesystem::path path;
    Manifest manifest;
  };

  CheckpointFolder(std::filesystem::path path, int keep) : path_(std::move(path)), keep_(keep) {}

  /// The newest checkpoint whose checksums hold, and if possible whose weights are finite. Damaged
  /// ones are named, and set aside as checkpoint-N.damaged. Throws if all are damaged.
  std::optional<Saved> open_newest();
  /// Any checkpoint, here or elsewhere. Throws if it is not whole.
  Saved open(const std::filesystem::path& checkpoint);
  /// Of those whose checksums hold. Damaged ones are named.
  std::optional<std::filesystem::path> best() const;

  /// Throws if the folder has another run's work, which pruning would remove.
  std::unique_ptr<Draft> start_next();
  /// Removes all but the newest, the best, and the newest with finite weights.
  void prune() const;

 private:
  struct Entry {
    long number;
    std::string suffix;  ///< Empty for a checkpoint that was completed.
    std::filesystem::path path;
  };
  /// Each checkpoint's number and checksum.
  using Contents = std::set<std::pair<long, std::uint32_t>>;

  /// The newest first.
  std::vector<Entry> entries() const;
  Contents contents() const;
  /// Those with a loss and finite weights; among equals, the newest first.
  std::multimap<double, Saved> by_loss() const;
  void claim();

  std::filesystem::path path_;
  int keep_;
  std::optional<Contents> resumed_with_;
  Fd lock_;
};

}  // namespace accel::detail
