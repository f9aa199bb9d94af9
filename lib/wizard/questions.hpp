// The one list of questions. Their wording and the form of their answers are the settings table's.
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

/// What a question may depend on.
struct Situation {
  const host::Host& host;
  const config::Config& before;   ///< The file's valid settings, or else the proposal.
  const config::Config& answers;  ///< To the questions before this one.
};

struct Question {
  config::Key key;
  std::function<bool(const Situation&)> applies;
  /// Without it: yes and no, the setting's choices, or a typed answer.
  std::function<std::vector<Option>(const Situation&)> options;
  /// Without it: the earlier value, `usual`, or the setting's default.
  std::function<std::string(const Situation&)> suggest;
  /// What is wrong with a well-formed answer, which `answers` now includes.
  std::function<std::string(const Situation&)> check;
  std::string_view usual;
  bool optional = false;
  bool keeps_rare_values = false;  ///< An earlier value that `options` lacks is offered too.
};

std::span<const Question> questions();

Prompt prompt_for(const Question& question, const Situation& situation);

/// Adds the settings that an answer stands for. Returns what is wrong with its form, if anything.
std::string record(const Question& question, const std::string& text, config::Config& answers);

}  // namespace accel::wizard
