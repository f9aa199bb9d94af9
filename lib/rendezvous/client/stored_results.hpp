// Encodes and decodes the results that launchers exchange through the c10d store: how each
// machine's ranks fared (Outcome), and the verdict on the whole job (Report or HangWarning).
//
// These are too large to go in messages to or from the coordinator, so each has its own store key.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "rendezvous/session.hpp"

namespace accel::rendezvous {

std::string encode_outcome(const analysis::Outcome& outcome);
/// Decodes the value of each launcher's key::outcome. A lost launcher's entry is left empty.
Outcomes decode_outcomes(const text::Strings& values);

/// Encodes the report, leaving out ranks to fit a size limit. Every launcher downloads the report,
/// so the limit shrinks as the number of `launchers` grows.
std::string encode_report(const protocol::Report& report, std::size_t launchers);
std::optional<protocol::Report> decode_report(std::string_view bytes);

std::string encode_hang_warning(const protocol::HangWarning& warning);
std::optional<protocol::HangWarning> decode_hang_warning(std::string_view bytes);

}  // namespace accel::rendezvous
