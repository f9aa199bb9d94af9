#include "protocol/rendezvous.hpp"

#include <algorithm>

#include "base/network.hpp"
#include "protocol/texts.hpp"

namespace accel::protocol {
namespace {

using config::kMostRanks;
constexpr int kLastPort = 65535;
constexpr int kLastExitCode = 255;

/// True if every number is between 0 and `most`.
bool up_to(int most, std::initializer_list<int> numbers) {
  return std::min(numbers) >= 0 && std::max(numbers) <= most;
}

/// True if every text is empty or a numeric IP address.
bool are_addresses(std::initializer_list<std::string> texts) {
  return std::ranges::all_of(texts,
                             [](const auto& text) { return text.empty() || is_address(text); });
}

template <typename... Messages>
void read_body(const Envelope& envelope, std::optional<std::variant<Messages...>>& body) {
  visit<Messages...>(envelope, [&](const auto& known) { body = known; });
}

}  // namespace

double keep_alive_interval(double heartbeat_timeout) {
  return std::clamp(heartbeat_timeout / 16, 0.001, 2.0);
}

bool Round::is_valid() const {
  constexpr int kMostAttempts = 1 << 30;
  return attempt >= -1 && attempt < kMostAttempts && up_to(kMostRanks, {launchers});
}

bool Join::is_valid() const {
  return up_to(kMostRanks, {max_launchers, requested_index, local_ranks, total_ranks}) &&
         history.round.is_valid() && are_addresses({store_address, address}) &&
         up_to(kLastExitCode, {refusal_code});
}

bool Offer::is_valid() const { return up_to(kLastPort, {port}); }

bool KeepAlive::is_valid() const {
  constexpr std::size_t kLongestSocketName = 64;
  return liveness_socket.size() <= kLongestSocketName;
}

bool Leave::is_valid() const { return up_to(kLastExitCode, {code}); }

bool Assignment::is_valid() const {
  return up_to(kMostRanks, {index, world_size, first_rank, machines, machine_rank, first_local_rank,
                            local_world_size}) &&
         up_to(kLastPort, {master_port}) &&
         std::ranges::all_of(devices, [](int each) { return up_to(kMostRanks, {each}); }) &&
         are_addresses({master_addr, peer_store_address, peer_address});
}

bool JobAborted::is_valid() const { return up_to(kLastExitCode, {code}); }

std::string to_store(const StoreMessage& message) {
  Envelope envelope = std::visit([](const auto& body) { return wrap(body); }, message.body);
  envelope.body["from"] = message.from;
  return encode(envelope);
}

std::optional<StoreMessage> from_store(std::string_view bytes) {
  constexpr std::size_t kLongestText = 4096;
  auto envelope = decode(bytes);
  if (!envelope || !envelope->body.is_object()) return std::nullopt;
  envelope->body = printable(envelope->body, kLongestText);
  const auto from = from_body<std::string>(envelope->body["from"]);
  std::optional<StoreBody> body;
  read_body(*envelope, body);
  return body && from ? std::optional(StoreMessage{*body, *from}) : std::nullopt;
}

}  // namespace accel::protocol
