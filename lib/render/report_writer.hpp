// Lays out the message on a failure or a hang: a headline, with indented paragraphs below it.
#pragma once

#include <string>
#include <string_view>

#include "base/text.hpp"

namespace accel::render {

inline std::string indented(std::string_view lines) {
  return "  " + text::replace_all(lines, "\n", "\n  ");
}

/// Collects a report's text, which starts as its headline and grows by indented paragraphs.
struct ReportWriter {
  void paragraph(std::string_view lines) {
    if (lines.empty()) return;
    text += "\n\n" + indented(lines);
    in_notes = false;
  }
  /// Adds one line. Consecutive notes form one paragraph.
  void note(std::string_view line) {
    text += (in_notes ? "\n" : "\n\n") + indented(line);
    in_notes = true;
  }

  std::string text;
  bool in_notes = false;
};

}  // namespace accel::render
