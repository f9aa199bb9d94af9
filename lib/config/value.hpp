// From what people type to the one spelling that the rest of accel reads.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "config/settings.hpp"

namespace accel::config {

/// The canonical items of a value, converted by the setting's type: "true" or "false", decimal
/// numbers, a choice as the table spells it. `raw` has one item for a scalar and one for each
/// element of a list. None if the setting does not allow the value.
std::optional<text::Strings> parse_value(const Setting& setting, const text::Strings& raw);

/// What `parse_value` accepts: "a whole number from 1 to 65535", "one of no, fp16, bf16".
std::string allowed_values(const Setting& setting);

std::optional<bool> parse_boolean(std::string_view word);

}  // namespace accel::config
