// Job records on disk: $XDG_STATE_HOME/accel/jobs/ID/, with a file of events for each launcher.
//
// Launchers that share a home directory thus share the job's directory, but never a file. A
// launcher holds a lock on its file for as long as it runs.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/os/fd.hpp"
#include "base/os/process.hpp"
#include "base/text.hpp"
#include "job/record.hpp"

namespace accel::job {

/// Pruning keeps the records of this many jobs, and those of all jobs that still run.
inline constexpr std::size_t kKeptRecords = 1000;

/// Every method may block for as long as the file system does.
class Directory {
 public:
  /// Returns nothing if neither XDG_STATE_HOME nor HOME is an absolute path.
  static std::optional<Directory> of(const Environment& environment);

  const std::filesystem::path& path() const { return path_; }

  /// Creates and locks a launcher's file. Returns an empty Fd, with errno set, if that fails.
  Fd create(const std::string& id, const std::string& file) const;
  /// Moves a launcher's file to the directory of another job id. Returns false if that fails.
  bool move(const std::string& file, const std::string& from_id, const std::string& to_id) const;
  /// Removes the oldest records, once there are a tenth more than `kept`.
  void prune(std::size_t kept = kKeptRecords) const;

  /// Returns nothing if there is no such job. Throws an Error if its record cannot be read.
  std::optional<Record> read(const std::string& id) const;
  /// True if one of the job's launchers still runs, on this machine or on another.
  bool is_running(const std::string& id) const;
  /// Returns the ids of all records, the most recently started job first.
  text::Strings newest_first() const;

 private:
  explicit Directory(std::filesystem::path path) : path_(std::move(path)) {}

  std::filesystem::path path_;
};

}  // namespace accel::job
