// Keeps secrets out of a job record. A rank's error or output may quote a token or a password.
#pragma once

#include <optional>

#include "base/os/process.hpp"
#include "base/text.hpp"
#include "protocol/shared/envelope.hpp"

namespace accel::job {

class Redactor {
 public:
  /// Takes the job's secrets from its variables and arguments, such as HF_TOKEN and `--api_key
  /// VALUE`. Their values are then masked wherever they appear, even without their names.
  Redactor(Environment environment, text::Strings command)
      : environment_(std::move(environment)), command_(std::move(command)) {}

  /// Returns `value` with the secrets in all of its texts masked.
  protocol::Json redact(protocol::Json value) {
    return mask(std::move(value), /*by_pattern=*/true);
  }
  /// Like `redact`, but masks only the secrets from the job's variables and arguments. It leaves
  /// alone other text that merely looks secret, such as "password: abc".
  protocol::Json redact_known(protocol::Json value) {
    return mask(std::move(value), /*by_pattern=*/false);
  }

 private:
  protocol::Json mask(protocol::Json value, bool by_pattern);

  Environment environment_;
  text::Strings command_;
  /// The strings to mask. They are worked out on first use, on the Recorder's writing thread,
  /// because doing so in the constructor would delay the start of the ranks by a millisecond.
  std::optional<text::Strings> secrets_;
};

}  // namespace accel::job
