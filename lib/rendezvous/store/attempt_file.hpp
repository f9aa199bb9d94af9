#pragma once

#include <optional>
#include <string>

#include "base/os/fd.hpp"
#include "rendezvous/messages.hpp"

namespace accel::rendezvous {

/// A small file on the store's machine that names the attempt whose ranks may be running. If the
/// store's host is killed and started again, it learns from this file of machines that are cut off.
/// The file is under /var/tmp, which is local and outlasts a reboot. Without it the job still runs.
class AttemptFile {
 public:
  struct Entry {
    Round round;
    double age = 0;  ///< The seconds since its store was last alive.
  };

  /// `job` is the same for every start of one job on this machine.
  explicit AttemptFile(const text::Strings& job);

  std::optional<Entry> read() const;
  /// Records that ranks of `round` may be running at this moment or, with none, that no rank is.
  void update(const std::optional<Round>& round);

 private:
  std::string path_;
  std::string round_;  ///< The id of the round that was last recorded.
  Fd file_;
};

}  // namespace accel::rendezvous
