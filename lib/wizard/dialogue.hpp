// The interface between the questions of `accel config` and the two front ends that show them:
// menus and plain text prompts. The menus are a loadable module that links none of accel's
// libraries, so everything here must be inline or virtual.
#pragma once

#include <string>
#include <vector>

namespace accel::wizard {

struct Option {
  std::string value;
  std::string label;
};

/// One question, with everything that a front end shows for it.
struct Prompt {
  std::string heading;
  std::vector<std::string>
      details;  ///< "key: value" lines for the user to review before answering.
  std::string question;
  std::string hint;
  std::vector<Option> options;  ///< Empty if the user types the answer.
  std::string suggestion;       ///< The default answer, which Enter accepts.
  bool optional = false;        ///< True if the answer may be empty.
  bool can_go_back = false;
};

/// A series of prompts that a front end shows and answers one by one.
class Dialogue {
 public:
  virtual ~Dialogue() = default;

  /// Returns the lines shown above all questions: the config file's path, and the hardware.
  virtual std::vector<std::string> banner() const = 0;
  virtual Prompt prompt() const = 0;
  /// Answers the current prompt and moves to the next. If `text` is not acceptable, stays on the
  /// prompt and returns the reason.
  virtual std::string answer(const std::string& text) = 0;
  virtual void back() = 0;
  virtual bool finished() const = 0;
};

/// Why a front end stopped asking.
enum class Ending { finished, interrupted, input_ended };

}  // namespace accel::wizard

/// The entry point of the menus module. Runs `dialogue` with arrow-key menus on the terminal.
extern "C" void accel_ask_with_menus(accel::wizard::Dialogue& dialogue, bool colour,
                                     accel::wizard::Ending& ending);
