// Converts values as people type them into the one canonical spelling that the rest of accel reads.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "config/settings.hpp"

namespace accel::config {

/// Returns the canonical items of a value: "true" or "false", decimal numbers, or a choice as the
/// settings table spells it. `raw` has one item for a scalar, and one for each element of a list.
/// Returns nullopt if the setting does not allow the value.
std::optional<text::Strings> parse_value(const Setting& setting, const text::Strings& raw);

/// Describes what `parse_value` accepts: "a whole number from 1 to 65535", "one of no, fp16, bf16".
std::string allowed_values(const Setting& setting);

std::optional<bool> parse_boolean(std::string_view word);

}  // namespace accel::config
