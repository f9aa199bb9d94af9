#include "rendezvous/client/stored_results.hpp"

#include <algorithm>

#include "protocol/texts.hpp"
#include "rendezvous/protocol_names.hpp"
#include "rendezvous/store/store_client.hpp"

namespace accel::rendezvous {
namespace {

/// Decodes a protocol::Envelope (type, id and body) and returns its body, with texts made safe to
/// print. Returns null if `bytes` cannot be decoded.
protocol::Json body_in(std::string_view bytes) {
  return protocol::printable(protocol::decode(bytes).value_or(protocol::Envelope{}).body);
}

}  // namespace

std::string encode_outcome(const analysis::Outcome& outcome) {
  // Cut the value to kLargestValue. A larger one would make the launcher that reads it close its
  // connection to the store, while a cut one merely fails to decode.
  return protocol::encode({"outcome", 0, analysis::trimmed(outcome)})
      .substr(0, StoreClient::kLargestValue);
}

Outcomes decode_outcomes(const text::Strings& values) {
  const std::string lost = to_store({Disconnected{}});
  Outcomes outcomes(values.size());
  for (std::size_t index = 0; index < values.size(); ++index) {
    if (values[index].empty() || values[index] == lost) continue;
    outcomes[index] = analysis::read_outcome(body_in(values[index]));
  }
  return outcomes;
}

std::string encode_report(const protocol::Report& report, std::size_t launchers) {
  const std::size_t budget = std::clamp<std::size_t>((8 << 20) / launchers, 8 << 10, 256 << 10);
  return protocol::encode(wrap(with_fewer_ranks(report, budget)));
}

std::optional<protocol::Report> decode_report(std::string_view bytes) {
  return protocol::from_body<protocol::Report>(body_in(bytes));
}

std::string encode_hang_warning(const protocol::HangWarning& warning) {
  return protocol::encode(wrap(warning));
}

std::optional<protocol::HangWarning> decode_hang_warning(std::string_view bytes) {
  return protocol::from_body<protocol::HangWarning>(body_in(bytes));
}

}  // namespace accel::rendezvous
