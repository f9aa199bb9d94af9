// The wizard's full-screen front end, with arrow-key menus drawn by FTXUI.
#include <unistd.h>

#include <algorithm>
#include <optional>

#include <ftxui/component/component.hpp>
#include <ftxui/component/loop.hpp>
#include <ftxui/component/screen_interactive.hpp>
#include <ftxui/dom/elements.hpp>
#include <ftxui/screen/terminal.hpp>

#include "wizard/dialogue.hpp"

namespace accel::wizard {
namespace {

using namespace ftxui;

/// Shows a dialogue's prompts one after another on the terminal's alternate screen.
class Menus {
 public:
  Menus(Dialogue& dialogue, bool colour)
      : dialogue_(dialogue),
        banner_(dialogue.banner()),
        accent_(color(colour ? Color(Color::Cyan) : Color())),
        alarm_(color(colour ? Color(Color::Red) : Color())) {
    MenuOption menu = MenuOption::Vertical();
    menu.entries_option.transform = [this](const EntryState& entry) {
      const Element line = text((entry.active ? "> " : "  ") + entry.label);
      return entry.active ? line | bold | accent_ : line;
    };
    menu_ = Menu(&labels_, &selected_, menu);
    InputOption input;
    input.multiline = false;
    input.cursor_position = &cursor_;
    input.transform = [](const InputState& state) { return state.element; };
    input_ = Input(&typed_, input);
    load();
  }

  Ending run() {
    screen_.TrackMouse(false);
    screen_.ForceHandleCtrlC(false);
    Component root = Renderer(Container::Tab({menu_, input_}, &tab_), [this] { return render(); });
    Loop loop(&screen_, root | CatchEvent([this](const Event& event) { return handle(event); }));
    while (!loop.HasQuitted()) {
      loop.RunOnceBlocking();
      // Check for a closed terminal: FTXUI does not notice one, and under nohup SIGHUP is ignored.
      if (!isatty(STDIN_FILENO)) return Ending::input_ended;
    }
    return ending_.value_or(Ending::interrupted);
  }

 private:
  void load() {
    prompt_ = dialogue_.prompt();
    problem_.clear();
    labels_.clear();
    for (const Option& option : prompt_.options) labels_.push_back(option.label);
    const auto suggested = std::ranges::find(prompt_.options, prompt_.suggestion, &Option::value);
    selected_ = static_cast<int>(suggested - prompt_.options.begin());
    tab_ = prompt_.options.empty() ? 1 : 0;
    typed_ = prompt_.suggestion;
    cursor_ = static_cast<int>(typed_.size());
    untouched_ = true;
  }

  void end(Ending ending) {
    ending_ = ending;
    screen_.Exit();
  }

  void submit() {
    problem_ = dialogue_.answer(labels_.empty() ? typed_ : prompt_.options[selected_].value);
    untouched_ = true;
    if (dialogue_.finished()) {
      end(Ending::finished);
    } else if (problem_.empty()) {
      load();
    }
  }

  /// Handles a key press. Returns false for keys that the menu or the input field should handle.
  bool handle(const Event& event) {
    if (ending_) return true;
    if (event == Event::CtrlC || event == Event::CtrlD) {
      end(event == Event::CtrlC ? Ending::interrupted : Ending::input_ended);
    } else if (event == Event::Return) {
      submit();
    } else if (event == Event::Escape || (event == Event::ArrowLeft && !labels_.empty())) {
      dialogue_.back();
      load();
    } else if (labels_.empty()) {
      return edit(event);
    } else {
      const int number = event.is_character() ? event.character()[0] - '0' : 0;
      if (number < 1 || number > std::min<int>(9, labels_.size())) return false;
      selected_ = number - 1;
    }
    return true;
  }

  /// Handles a key in the input field. Typing replaces a default or a rejected answer, while
  /// Backspace and the cursor keys start editing it.
  bool edit(const Event& event) {
    if (event == Event::CtrlU || (untouched_ && event.is_character())) {
      typed_.clear();
      cursor_ = 0;
    }
    if (event.is_character() || event == Event::Backspace || event == Event::ArrowLeft ||
        event == Event::ArrowRight || event == Event::Home || event == Event::End) {
      untouched_ = false;
    }
    return event == Event::CtrlU;
  }

  /// Lays out the prompt's details one per line if they fit on the screen, and otherwise side by
  /// side.
  Element details() const {
    constexpr int kOtherLines = 12;
    Elements items;
    for (const std::string& detail : prompt_.details) {
      const std::size_t colon = detail.find(':') + 1;
      items.push_back(
          hbox({text("  " + detail.substr(0, colon)) | dim, text(detail.substr(colon))}));
    }
    const bool fits =
        std::ssize(items) + std::ssize(labels_) + kOtherLines <= Terminal::Size().dimy;
    return fits ? vbox(std::move(items)) : hflow(std::move(items));
  }

  Element render() const {
    Elements head;
    for (const std::string& line : banner_) head.push_back(text(line) | dim);
    head.push_back(separator());
    head.push_back(text(prompt_.heading) | accent_);
    if (!prompt_.details.empty()) head.push_back(details());

    Elements body{text(""), paragraph(prompt_.question) | bold};
    if (!prompt_.hint.empty()) body.push_back(paragraph(prompt_.hint) | dim);
    body.push_back(labels_.empty() ? hbox({text("> ") | accent_, input_->Render()})
                                   : menu_->Render());
    if (!problem_.empty()) body.push_back(paragraph("! " + problem_) | alarm_);

    const std::string keys = std::string(labels_.empty() ? "" : "↑↓ choose   ") +
                             (labels_.empty() && prompt_.optional ? "May be left empty   " : "") +
                             "Enter accept   " + (prompt_.can_go_back ? "Esc back   " : "") +
                             "Ctrl-C quit";
    const Element content = vbox(
        {vbox(std::move(head)) | yflex_shrink, vbox(std::move(body)), filler(), text(keys) | dim});
    return window(text(" accel config ") | bold, hbox({text(" "), content | xflex, text(" ")}));
  }

  Dialogue& dialogue_;
  std::vector<std::string> banner_;
  Decorator accent_;
  Decorator alarm_;
  Prompt prompt_;
  std::string problem_;
  std::optional<Ending> ending_;

  // The state that the FTXUI components display and modify through pointers.
  std::vector<std::string> labels_;
  int selected_ = 0;
  std::string typed_;
  int cursor_ = 0;
  bool untouched_ = true;
  int tab_ = 0;

  Component menu_;
  Component input_;
  ScreenInteractive screen_ = ScreenInteractive::Fullscreen();
};

}  // namespace
}  // namespace accel::wizard

void accel_ask_with_menus(accel::wizard::Dialogue& dialogue, bool colour,
                          accel::wizard::Ending& ending) {
  ending = accel::wizard::Menus(dialogue, colour).run();
}
