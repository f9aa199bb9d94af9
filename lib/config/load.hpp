// Loads a config file into settings, and merges them with the command line's flags.
#pragma once

#include <optional>
#include <string>

#include "base/os/process.hpp"
#include "config/config.hpp"
#include "config/yaml/document.hpp"

namespace accel::config {

/// The merged settings of one accel command, with the messages from loading them.
struct Loaded {
  Config config;                    ///< The flags, and whatever could be read of the file.
  std::optional<std::string> file;  ///< The file that was chosen, even if it is unreadable.
  text::Strings warnings;
  text::Strings errors;  ///< Errors in the file, and invalid values that no flag overrides.
};

/// Returns the settings of one file. Invalid values stay in the result and are not yet errors,
/// because a flag may override them. `name` is the file's name, for messages. With `strict`, an
/// unknown or mistyped key is an error instead of a warning.
Loaded read_document(const Document& document, const std::string& name, bool strict = false);

/// Reads the file that `file_to_read` chooses, and merges `flags` over it. `flags` may also hold a
/// scheduler's settings. Problems with the file are returned in `errors`, never thrown.
Loaded load(const Config& flags, const Environment& environment);

}  // namespace accel::config
