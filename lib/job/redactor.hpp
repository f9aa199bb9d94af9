// Keeps secrets out of a job record. A rank's error or output may quote a token or a password.
#pragma once

#include "base/os/process.hpp"
#include "base/text.hpp"
#include "protocol/shared/envelope.hpp"

namespace accel::job {

class Redactor {
 public:
  /// Learns the values of the job's secret variables and arguments, such as HF_TOKEN and
  /// `--api_key VALUE`, so that it recognises them also where their names are missing.
  Redactor(const Environment& environment, const text::Strings& command);

  /// Returns `value` with the secrets in all of its texts masked.
  protocol::Json redact(protocol::Json value) const;

 private:
  text::Strings secrets_;
};

}  // namespace accel::job
