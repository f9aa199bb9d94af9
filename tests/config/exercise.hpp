// What must hold for any bytes at all. The fuzzer and the seeded mutation test share it.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "base/os/error.hpp"
#include "config/editor.hpp"
#include "config/load.hpp"
#include "config/secrets.hpp"

namespace accel::config {

/// Reads and edits `bytes`, and returns the promise that was broken, if any.
inline std::string exercise(std::string_view bytes) {
  const Document document = parse_document(bytes);
  const Loaded reading = read_document(document, "f");
  for (const text::Strings& lines : {reading.warnings, reading.errors, reading.config.problems()}) {
    for (const std::string& line : lines) {
      if (!line.starts_with("f:") || text::contains(line, "\n") || text::printable(line) != line) {
        return "a message is not one printable line that names the file: " + line;
      }
      masked_text(line);
    }
  }
  if (!document.faults.empty()) return {};

  const auto attempt = [&](auto change, Key key, const std::string& wanted) {
    Editor editor(document, "f");
    try {
      change(editor);
      const Document saved = parse_document(editor.bytes());
      const text::Strings items = read_document(saved, "f").config.list(key);
      // The variables of a file add up, so the new one may stand among others.
      return saved.faults.empty() && (key == "env" ? std::ranges::count(items, wanted) > 0
                                                   : text::join(items, ",") == wanted);
    } catch (const Error&) {
      return true;  // An edit may be refused. It may not go wrong.
    }
  };
  const Key version = "fsdp_version";
  const Key precision = "mixed_precision";
  const bool kept =
      attempt([&](Editor& file) { file.set(version, {"2"}); }, version, "2") &&
      attempt([&](Editor& file) { file.unset(precision); }, precision, "no") &&
      attempt([](Editor& file) { file.set("env", {"A=b"}); }, "env", "A=b") &&
      attempt([](Editor& file) { file.migrate(); }, precision, reading.config.text(precision));
  return kept ? "" : "an edit was not read back";
}

}  // namespace accel::config
