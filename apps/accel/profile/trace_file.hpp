// The file to which `accel profile` writes its trace.
#pragma once

#include <string>

#include "analysis/profile/profile.hpp"

namespace accel {

/// The trace is written to a draft beside the file, so that the file never holds half a trace, and
/// a failure leaves an earlier file as it was.
class TraceFile {
 public:
  /// Throws an Error if the file could not be written, or exists and `replaces` is false. It leaves
  /// nothing on the disk.
  TraceFile(std::string path, bool replaces);

  /// Writes the trace, and returns its path. That is the draft's path if another program has taken
  /// the file's name meanwhile.
  std::string write(const analysis::Profile& profile) const;

 private:
  std::string path_;
  std::string draft_;
  bool replaces_;
};

}  // namespace accel
