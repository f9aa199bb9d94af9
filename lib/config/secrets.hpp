// Masks secrets in text that people may paste into bug reports.
#pragma once

#include <string>
#include <string_view>

#include "config/config.hpp"

namespace accel::config {

/// Returns "***" if `name` is the name of a secret. Otherwise returns `value` with any secrets
/// inside it masked.
std::string masked_value(std::string_view name, std::string_view value);

/// Returns the entry's items, each masked as by `masked_value`.
text::Strings masked_items(const Entry& entry);

/// Returns `text` with its secrets masked: values after names such as HF_TOKEN, logins in URLs, and
/// tokens with well-known prefixes. If `text` is the rest of a line, `before` is the line's start.
std::string masked_text(std::string_view text, std::string_view before = {});

/// Returns the words of a command with secrets masked, including the word after a flag such as
/// --hf_token.
text::Strings masked_words(const text::Strings& words);

/// Returns the masked words of a command as one line, quoted for a shell.
std::string masked_command(const text::Strings& words);

/// True if the text of a config file holds a value that `masked_text` would mask.
bool holds_a_secret(std::string_view file);

}  // namespace accel::config
