// Turns outcomes and verdicts into values for the store, and back.
//
// These are too large for the inbox and the broadcasts, so each lies under a key of its own.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "rendezvous/session.hpp"

namespace accel::rendezvous {

std::string encode_outcome(const analysis::Outcome& outcome);
/// `values` holds what the store has under each launcher's key::outcome.
Outcomes decode_outcomes(const text::Strings& values);

/// Every launcher reads the report. So the more `launchers` there are, the fewer ranks it lists.
std::string encode_report(const protocol::Report& report, std::size_t launchers);
std::optional<protocol::Report> decode_report(std::string_view bytes);

std::string encode_hang_warning(const protocol::HangWarning& warning);
std::optional<protocol::HangWarning> decode_hang_warning(std::string_view bytes);

}  // namespace accel::rendezvous
