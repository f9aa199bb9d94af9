// Recognises mistyped keys in a config file, such as `mixed_precison`.
#pragma once

#include <string_view>

#include "base/text.hpp"
#include "config/yaml/document.hpp"

namespace accel::config {

/// Returns the keys of `block` that `key`, in the form of `fold_key`, may be a typo of. Empty if
/// the key is known or resembles no known key. More than one result means that the typo is
/// ambiguous.
text::Strings keys_meant_by(std::string_view block, std::string_view key);

/// Returns, for each child of `map`, the key that accel reads it as, in the form of `fold_key`. A
/// typo of exactly one key is read as that key, unless the map also has that key spelled correctly.
text::Strings keys_as_read(const Node& map, std::string_view block);

}  // namespace accel::config
