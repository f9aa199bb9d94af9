// Checks what the reader and the editor must guarantee for any input. The fuzzer and the seeded
// mutation test share these checks.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "base/os/error.hpp"
#include "config/editor.hpp"
#include "config/load.hpp"
#include "config/secrets.hpp"

namespace accel::config {

/// Reads and edits `bytes` as a config file. Returns a description of the guarantee that was
/// broken, or an empty string.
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
  if (!document.errors.empty()) return {};

  const auto attempt = [&](auto change, Key key, const std::string& wanted) {
    Editor editor(document, "f");
    try {
      change(editor);
      const Document saved = parse_document(editor.bytes());
      const text::Strings items = read_document(saved, "f").config.list(key);
      // A file's `env` variables add up, so the new variable may be one of several.
      return saved.errors.empty() && (key == "env" ? std::ranges::count(items, wanted) > 0
                                                   : text::join(items, ",") == wanted);
    } catch (const Error&) {
      return true;  // Refusing an edit is allowed; writing a wrong value is not.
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
