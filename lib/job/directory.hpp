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

/// When old records are deleted, those of this many newest jobs stay, as do those of running jobs.
inline constexpr std::size_t kKeptRecords = 1000;

/// The directory of all job records. Its methods block for as long as the file system does.
class Directory {
 public:
  /// Locates the directory from XDG_STATE_HOME, or else HOME. Returns nothing if neither is an
  /// absolute path.
  static std::optional<Directory> of(const Environment& environment);

  const std::filesystem::path& path() const { return path_; }

  /// Creates and locks `file`, for one launcher's events, in the directory of job `id`. Returns an
  /// empty Fd, with errno set, if that fails.
  Fd create(const std::string& id, const std::string& file) const;
  /// Moves a launcher's file to the directory of another job id. Returns false if that fails.
  bool move(const std::string& file, const std::string& from_id, const std::string& to_id) const;
  /// Deletes the records of all but the newest `kept` jobs, except for jobs that still run. Does
  /// nothing until the number of records exceeds `kept` by a tenth.
  void prune(std::size_t kept = kKeptRecords) const;

  /// Reads the files of all launchers of job `id`, and merges them. Returns nothing if there is no
  /// such job. Throws an Error if its record cannot be read.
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
