#include "wizard/ask.hpp"

#include <unistd.h>

#include <filesystem>
#include <iostream>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/text.hpp"
#include "host/shared_library.hpp"

namespace accel::wizard {
namespace {

bool can_show_menus(const Environment& environment) {
  const std::string terminal = lookup(environment, "TERM").value_or("dumb");
  // Show no menus in Jupyter. A notebook's `!command` also runs on a terminal, but gets its input
  // one line at a time, so arrow keys do not work.
  const bool in_notebook = lookup(environment, "JPY_PARENT_PID").has_value();
  return isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) && terminal != "dumb" && !in_notebook;
}

void show(const Prompt& prompt) {
  fmt::print(stderr, "\n");
  if (!prompt.details.empty()) fmt::print(stderr, "{}\n", prompt.heading);
  for (const std::string& detail : prompt.details) fmt::print(stderr, "  {}\n", detail);
  fmt::print(stderr, "{}\n", prompt.question);
  if (!prompt.hint.empty()) fmt::print(stderr, "  ({})\n", prompt.hint);
  for (std::size_t index = 0; index < prompt.options.size(); ++index) {
    fmt::print(stderr, "  {}) {}\n", index + 1, prompt.options[index].label);
  }
}

/// Returns the text in brackets that shows what Enter would answer, such as "[2] ".
std::string default_label(const Prompt& prompt) {
  for (std::size_t index = 0; index < prompt.options.size(); ++index) {
    if (prompt.options[index].value == prompt.suggestion) return fmt::format("[{}] ", index + 1);
  }
  if (prompt.suggestion.empty()) return prompt.optional ? "[not set] " : "";
  return fmt::format("[{}{}] ", text::printable(prompt.suggestion),
                     prompt.optional ? "; - unsets it" : "");
}

/// Returns the answer that a typed line stands for: the default, no value, a numbered option, or
/// the line itself.
std::string answer_for(const Prompt& prompt, std::string_view line) {
  if (line.empty()) return prompt.suggestion;
  if (line == "-" && prompt.optional) return {};
  const auto number = text::to_integer(line).value_or(0);
  const bool is_option = number >= 1 && number <= std::ssize(prompt.options);
  return is_option ? prompt.options[number - 1].value : std::string(line);
}

Ending ask_in_lines(Dialogue& dialogue) {
  for (const std::string& line : dialogue.banner()) fmt::print(stderr, "{}\n", line);
  fmt::print(stderr,
             "Press Enter to accept the answer in brackets, type < to go back, or press Ctrl-C to "
             "quit without saving.\n");
  std::string problem;
  while (!dialogue.finished()) {
    const Prompt prompt = dialogue.prompt();
    if (problem.empty()) show(prompt);
    fmt::print(stderr, "{}> ", default_label(prompt));
    std::string line;
    const bool ended = !std::getline(std::cin, line);
    if (ended || !isatty(STDIN_FILENO)) fmt::print(stderr, "{}\n", text::printable(line));
    if (ended) return Ending::input_ended;
    if (text::trim(line) == "<") {
      dialogue.back();
      problem.clear();
    } else if (problem = dialogue.answer(answer_for(prompt, text::trim(line))); !problem.empty()) {
      fmt::print(stderr, "  ! {}\n", problem);
    }
  }
  return Ending::finished;
}

}  // namespace

Ending ask(Dialogue& dialogue, const host::Host& host) {
  if (!can_show_menus(host.environment)) return ask_in_lines(dialogue);
  const auto prefix = std::filesystem::path(host.accel).parent_path().parent_path();
  const host::SharedLibrary module(prefix / "lib/accel/menus.so");
  auto* menus =
      module ? module.find<decltype(accel_ask_with_menus)>("accel_ask_with_menus") : nullptr;
  if (!menus) return ask_in_lines(dialogue);
  Ending ending = Ending::interrupted;
  menus(dialogue, log::use_colour(STDOUT_FILENO), ending);
  return ending;
}

}  // namespace accel::wizard
