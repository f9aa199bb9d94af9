// Creates, finds and prunes the numbered checkpoints in a run's folder.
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

/// A checkpoint that is being written, in checkpoint-N.partial. The destructor removes the files
/// unless `complete` has succeeded.
class PartialCheckpoint {
 public:
  explicit PartialCheckpoint(std::filesystem::path path);
  PartialCheckpoint(const PartialCheckpoint&) = delete;
  PartialCheckpoint& operator=(const PartialCheckpoint&) = delete;
  ~PartialCheckpoint();

  /// Returns the path that the checkpoint will have once it is complete.
  const std::filesystem::path& path() const { return path_; }
  File& add_file(const std::string& name);
  /// Writes the manifest with the files' checksums, syncs everything, and renames the folder.
  void complete(Manifest manifest);

 private:
  std::filesystem::path path_;
  std::filesystem::path partial_;
  std::map<std::string, File> files_;
};

/// A run's checkpoints on disk. Each checkpoint is a folder with manifest.json and one file for
/// each saved object, such as the model. The folder is named checkpoint-N only while it is
/// complete.
class CheckpointFolder {
 public:
  struct Saved {
    std::filesystem::path path;
    Manifest manifest;
  };

  CheckpointFolder(std::filesystem::path path, int keep) : path_(std::move(path)), keep_(keep) {}

  /// Returns the newest checkpoint with correct checksums, preferring one with finite weights.
  /// Damaged checkpoints are reported, and renamed to checkpoint-N.damaged. Throws if all are
  /// damaged.
  std::optional<Saved> open_newest();
  /// Opens the given checkpoint, which may be in another folder. Throws if it is damaged.
  Saved open(const std::filesystem::path& checkpoint);
  /// Returns the intact checkpoint with the lowest loss. Damaged ones are reported and skipped.
  std::optional<std::filesystem::path> best() const;

  /// Starts the next checkpoint. Throws if the folder holds another run's checkpoints, which
  /// pruning would remove.
  std::unique_ptr<PartialCheckpoint> start_next();
  /// Removes all checkpoints but the `keep` newest, the one with the lowest loss, and the newest
  /// one with finite weights.
  void prune() const;

 private:
  struct Entry {
    long number;
    std::string suffix;  ///< ".partial", ".damaged", or empty for a complete checkpoint.
    std::filesystem::path path;
  };
  /// The number and the manifest's checksum of each checkpoint, to detect another job's saves.
  using Contents = std::set<std::pair<long, std::uint32_t>>;

  /// Returns the checkpoint folders, newest first.
  std::vector<Entry> entries() const;
  Contents contents() const;
  /// Returns the checkpoints that have a loss and finite weights. For equal losses, the newest is
  /// first.
  std::multimap<double, Saved> by_loss() const;
  void claim();

  std::filesystem::path path_;
  int keep_;
  std::optional<Contents> resumed_with_;
  Fd lock_;
};

}  // namespace accel::detail
