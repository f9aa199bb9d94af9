// All that a front end knows of the wizard. The menus are a module that links none of accel, so
// everything here is inline or virtual.
#pragma once

#include <string>
#include <vector>

namespace accel::wizard {

struct Option {
  std::string value;
  std::string label;
};

/// One screen.
struct Prompt {
  std::string heading;
  std::vector<std::string> facts;  ///< "key: value" lines to look over before answering.
  std::string question;
  std::string hint;
  std::vector<Option> options;  ///< None if the answer is typed.
  std::string suggestion;       ///< What Enter answers.
  bool optional = false;        ///< Whether the answer may be empty.
  bool can_go_back = false;
};

class Dialogue {
 public:
  virtual ~Dialogue() = default;

  /// The file and the hardware, a line each.
  virtual std::vector<std::string> banner() const = 0;
  virtual Prompt prompt() const = 0;
  /// Goes on to the next prompt, or stays and returns what is wrong with `text`.
  virtual std::string answer(const std::string& text) = 0;
  virtual void back() = 0;
  virtual bool finished() const = 0;
};

/// How a front end came to stop.
enum class Ending { finished, interrupted, input_ended };

}  // namespace accel::wizard

/// The module's entry point: arrow-key menus on the terminal.
extern "C" void accel_ask_with_menus(accel::wizard::Dialogue& dialogue, bool colour,
                                     accel::wizard::Ending& ending);
