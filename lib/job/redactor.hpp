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
  protocol::Json redact(protocol::Json value) {
    return mask(std::move(value), /*by_pattern=*/true);
  }
  /// The same, but only for the values of the job's own secrets, and not for what looks like one.
  protocol::Json redact_known(protocol::Json value) {
    return mask(std::move(value), /*by_pattern=*/false);
  }

 private:
  protocol::Json mask(protocol::Json value, bool by_pattern);

  Environment environment_;
  text::Strings command_;
  /// Found on first use, which is on the recorder's thread, so the ranks start a millisecond
  /// sooner.
  std::optional<text::Strings> secrets_;
};

}  // namespace accel::job
