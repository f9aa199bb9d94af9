// The questions that `accel config` asks. Their wording and allowed answers come from the
// descriptions of the settings in lib/config/table.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/config.hpp"
#include "host/host.hpp"
#include "wizard/dialogue.hpp"

namespace accel::wizard {

/// What a question's options, default and checks may depend on.
struct QuestionContext {
  const host::Host& host;
  /// The file's valid settings, or the proposed setup if there is no file.
  const config::Config& before;
  const config::Config& answers;  ///< The answers given so far.
};

/// One question, which sets the setting `key`. All of the functions are optional.
struct Question {
  config::Key key;
  /// Returns false if the question should be skipped.
  std::function<bool(const QuestionContext&)> applies;
  /// Returns the options to offer. By default they are yes and no or the setting's choices; for
  /// other settings the user types the answer.
  std::function<std::vector<Option>(const QuestionContext&)> options;
  /// Returns the default answer. Without this function the default is the file's value, else
  /// `usual`, else the setting's default.
  std::function<std::string(const QuestionContext&)> suggest;
  /// Returns what is wrong with a well-formed answer, or an empty string. The context's `answers`
  /// already include that answer.
  std::function<std::string(const QuestionContext&)> check;
  std::string_view usual;
  bool optional = false;
  /// True to also offer the file's value when `options` does not list it.
  bool keeps_rare_values = false;
};

std::span<const Question> questions();

Prompt prompt_for(const Question& question, const QuestionContext& context);

/// Adds the settings that the answer `text` stands for to `answers`. Returns an error message if
/// the answer is malformed, and otherwise an empty string.
std::string record(const Question& question, const std::string& text, config::Config& answers);

}  // namespace accel::wizard
