// Keeps secrets out of a job record. A rank's error or output may quote a token or a password.
#pragma once

#include <optional>

#include "base/os/process.hpp"
#include "base/text.hpp"
#include "protocol/shared/envelope.hpp"

namespace accel::job {

class Redactor {
 public:
  /// The redactor recognises the values of the job's secret variables and arguments, such as
  /// HF_TOKEN and `--api_key VALUE`, also where their names are missing.
  Redactor(Environment environment, text::Strings command)
      : environment_(std::move(environment)), command_(std::move(command)) {}

  /// Returns `value` with the secrets in all of its texts masked.
  protocol::Json redact(protocol::Json value);

 private:
  Environment environment_;
  text::Strings command_;
  /// Found on first use, which is on the recorder's thread, so the ranks start a millisecond
  /// sooner.
  std::optional<text::Strings> secrets_;
};

}  // namespace accel::job
