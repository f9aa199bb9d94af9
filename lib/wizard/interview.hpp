#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "config/editor.hpp"
#include "host/host.hpp"
#include "wizard/dialogue.hpp"

namespace accel::wizard {

/// The wizard without its input and output: an offer of a whole setup, the questions that apply,
/// and a review.
class Interview : public Dialogue {
 public:
  /// `existing` is what the file holds now, and `path` where the result will be saved.
  Interview(const host::Host& host, const config::Config& existing, std::string path);

  std::vector<std::string> banner() const override;
  Prompt prompt() const override;
  std::string answer(const std::string& text) override;
  void back() override;
  bool finished() const override;

  /// Whether the user chose to save.
  bool accepted() const;
  /// Makes the file say what was chosen, and drops its settings that no longer apply.
  void apply(config::Editor& editor) const;

 private:
  enum class Stage { offer, question, review, keep, save, quit };

  struct Step {
    Stage stage = Stage::offer;
    std::size_t question = 0;
    config::Config answers;
  };

  bool has_file() const { return !existing_.entries().empty(); }
  Prompt offer() const;
  Prompt review() const;
  Step first_question_from(std::size_t index, config::Config answers) const;
  std::vector<const config::Setting*> dropped() const;

  const host::Host& host_;
  config::Config existing_;
  config::Config before_;
  std::string path_;
  std::vector<Step> steps_{1};
  /// By question, what was last answered. It is suggested again after going back.
  std::map<std::size_t, std::string> typed_;
};

}  // namespace accel::wizard
