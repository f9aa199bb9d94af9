// A small file on the store's machine that names the attempt whose ranks may be running.
#pragma once

#include <optional>
#include <string>

#include "base/os/fd.hpp"
#include "rendezvous/protocol_names.hpp"

namespace accel::rendezvous {

/// If the store's host is killed and started again, this file tells it of machines that are cut off
/// and may still run ranks. The file is under /var/tmp, which is local and survives a reboot. If
/// the file cannot be written, the job runs without it.
class AttemptFile {
 public:
  struct Entry {
    Round round;
    double age = 0;  ///< The seconds since the store that wrote the file was last alive.
  };

  /// `job` identifies the job. It must be the same each time the job starts on this machine.
  explicit AttemptFile(const text::Strings& job);

  std::optional<Entry> read() const;
  /// Records that ranks of `round` may be running now. Removes the file if `round` is empty.
  void update(const std::optional<Round>& round);

 private:
  std::string path_;
  std::string round_;  ///< The id of the round that was last recorded.
  Fd file_;
};

}  // namespace accel::rendezvous
