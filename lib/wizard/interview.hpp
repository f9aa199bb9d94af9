// The wizard's logic: which prompt comes next, and what the answers change in the config file.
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

/// The flow of `accel config`, without any input or output. It first offers a complete set of
/// settings. If the user declines, it asks the questions that apply, and ends with a review.
class Interview : public Dialogue {
 public:
  /// `existing` holds the file's current settings, and `path` is where the result will be saved.
  Interview(const host::Host& host, const config::Config& existing, std::string path);

  std::vector<std::string> banner() const override;
  Prompt prompt() const override;
  std::string answer(const std::string& text) override;
  void back() override;
  bool finished() const override;

  /// True if the user chose to save or keep the setup.
  bool accepted() const;
  /// Writes the answers into the file, and removes the file's settings that no longer apply.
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
  /// Returns the file's settings that saving the answers would remove.
  std::vector<const config::Setting*> dropped() const;

  const host::Host& host_;
  config::Config existing_;
  config::Config before_;
  std::string path_;
  std::vector<Step> steps_{1};
  /// The last answer to each question, by index. It becomes the default when the user goes back.
  std::map<std::size_t, std::string> typed_;
};

}  // namespace accel::wizard
