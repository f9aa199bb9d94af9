#include "protocol/shared/envelope.hpp"

#include "contract/json.hpp"

namespace accel::protocol {

std::string encode(const Envelope& envelope) {
  return Json(envelope).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::optional<Envelope> decode(std::string_view line) try {
  auto envelope = contract::parse_json(line).get<Envelope>();
  if (envelope.type.empty()) return std::nullopt;
  return envelope;
} catch (const Json::exception&) {
  return std::nullopt;
}

}  // namespace accel::protocol
