// Records the input of lib/analysis, so that tests can replay a job without running it. This is for
// accel's developers: see tests/analysis/replay.cpp.
#pragma once

#include <fcntl.h>

#include "base/os/fd.hpp"
#include "base/os/process.hpp"
#include "protocol/shared/envelope.hpp"

namespace accel::supervise {

/// Appends each piece of evidence, as a line of JSON with its type, to the file that
/// $ACCEL_RECORD_EVIDENCE names. Without that variable it does nothing. The ranks' output is in it
/// with no secrets masked, so only the file's owner may read it.
class EvidenceLog {
 public:
  explicit EvidenceLog(const Environment& environment) {
    if (const auto path = lookup(environment, "ACCEL_RECORD_EVIDENCE"))
      file_ = Fd(open(path->c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  }

  void add(const char* type, const auto& evidence) const {
    if (file_) write_all(file_.get(), protocol::encode({type, 0, evidence}) + "\n");
  }

 private:
  Fd file_;
};

}  // namespace accel::supervise
