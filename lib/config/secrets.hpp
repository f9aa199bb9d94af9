// Keeping secrets out of text that people paste into bug reports.
#pragma once

#include <string>
#include <string_view>

#include "config/config.hpp"

namespace accel::config {

/// `value`, or a mask if `name` is that of a secret. Secrets inside the value are masked too.
std::string masked_value(std::string_view name, std::string_view value);

/// The entry's items, likewise.
text::Strings masked_items(const Entry& entry);

/// Masks what follows the name of a secret, the user and password of a URL, and well-known tokens.
std::string masked_text(std::string_view text);

/// The command as a shell takes it, with the values of flags such as --hf_token masked too.
std::string masked_command(const text::Strings& words);

}  // namespace accel::config
