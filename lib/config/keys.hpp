// Maps the keys of a config file to settings, in every spelling that accelerate has written or
// accepts.
#pragma once

#include <string>
#include <string_view>

#include "config/settings.hpp"

namespace accel::config {

/// Returns the form in which keys are compared: lower case, with underscores for hyphens and
/// spaces. The functions below take keys in this "folded" form.
std::string fold_key(std::string_view key);

/// Returns the current name of the nested block that `key` opens, such as "fsdp_config". Empty if
/// the key opens no block.
std::string_view block_named(std::string_view key);

/// Returns the setting that `key` names inside `block`, or null. An empty `block` means the top
/// level of the file.
const Setting* setting_in(std::string_view block, std::string_view key);

/// Returns every key that is valid inside `block`. At the top level, the names of blocks are
/// included.
text::Strings spellings_in(std::string_view block);

/// True for a top-level key that old versions of accelerate wrote and that no longer has any
/// effect.
bool is_retired(std::string_view key);

/// Returns a hint for an unknown key, such as "did you mean 'x'?" or "it belongs under
/// 'fsdp_config'". Empty if no known key is similar.
std::string advice_on_unknown(std::string_view block, std::string_view key);

/// Returns the setting that a user names by its key, its flag or its path in the file. Throws an
/// Error if a config file cannot hold such a setting.
const Setting& setting_named(std::string_view name);

}  // namespace accel::config
