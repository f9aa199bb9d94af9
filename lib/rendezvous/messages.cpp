#include "rendezvous/messages.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/network.hpp"
#include "protocol/texts.hpp"

namespace accel::rendezvous {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Greeting, protocol, token, name)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Round, id, attempt, restarts, launchers, store_seat, running,
                                   verdicts, record_id)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(History, store, round, seat, ranks_run, host_left)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Hello, job_id, host_name, program, launchers, min_machines,
                                   fixed_launchers, last_call, max_restarts, index, on_arrival,
                                   shares_machine, local_ranks, total_ranks, common, dialled,
                                   address, chosen, former_token, history, devices, exclusive,
                                   refusal, refusal_code, record_id)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Answer, refusal, next_broadcast, heartbeat_timeout, round,
                                   dropped)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Ready, port, timeout, verdicts, fault)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Concluded, circumstances)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Judged, final, ruling, culprit)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Change, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Met, round)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Heartbeat, dialled, address, port, process, next_broadcast)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Vanished, ranks_ended)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(End, code, why, only_store, ends_job)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Question, request, token, launcher)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Waiting, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Place, attempt, restarts, index, world_size, first_rank,
                                   machines, machine_rank, first_local_rank, local_world_size,
                                   master_port, master_addr, outside_dialled, outside_address,
                                   store_name, store_seat, devices, machine_devices)

namespace {

bool up_to(int most, std::initializer_list<int> numbers) {
  return std::min(numbers) >= 0 && std::max(numbers) <= most;
}

bool are_addresses(std::initializer_list<std::string> texts) {
  return std::ranges::all_of(texts,
                             [](const auto& text) { return text.empty() || is_address(text); });
}

using config::kMostRanks;
constexpr int kLastPort = 65535;
constexpr std::size_t kLongestSocketName = 64;
constexpr int kMostAttempts = 1 << 30;

bool is_valid(const Round& round) {
  return round.attempt >= -1 && round.attempt < kMostAttempts &&
         up_to(kMostRanks, {round.launchers});
}
bool is_valid(const Hello& hello) {
  return up_to(kMostRanks, {hello.launchers, hello.index, hello.local_ranks, hello.total_ranks}) &&
         is_valid(hello.history.round) && are_addresses({hello.dialled, hello.address}) &&
         up_to(255, {hello.refusal_code});
}
bool is_valid(const Place& place) {
  return up_to(kMostRanks, {place.index, place.world_size, place.first_rank, place.machines,
                            place.machine_rank, place.first_local_rank, place.local_world_size}) &&
         up_to(kLastPort, {place.master_port}) &&
         std::ranges::all_of(place.devices, [](int each) { return up_to(kMostRanks, {each}); }) &&
         are_addresses({place.master_addr, place.outside_dialled, place.outside_address});
}
bool is_valid(const Answer& answer) { return answer.next_broadcast >= 0 && is_valid(answer.round); }
bool is_valid(const Met& met) { return is_valid(met.round); }
bool is_valid(const Ready& ready) { return up_to(kLastPort, {ready.port}); }
bool is_valid(const Heartbeat& beat) { return beat.process.size() <= kLongestSocketName; }
bool is_valid(const End& end) { return up_to(255, {end.code}); }
bool is_valid(const auto& /*other*/) { return true; }

template <typename... Kinds>
void read_body(const protocol::Envelope& envelope, std::optional<std::variant<Kinds...>>& body) {
  protocol::visit<Kinds...>(envelope, [&](const auto& known) {
    if (is_valid(known)) body = known;
  });
}

}  // namespace

std::string encode(const Message& message) {
  protocol::Envelope envelope =
      std::visit([](const auto& body) { return protocol::wrap(body); }, message.body);
  envelope.body["from"] = message.from;
  return protocol::encode(envelope);
}

std::optional<Message> decode(std::string_view bytes) {
  constexpr std::size_t kLongestText = 4096;
  auto envelope = protocol::decode(bytes);
  if (!envelope || !envelope->body.is_object()) return std::nullopt;
  envelope->body = protocol::printable(envelope->body, kLongestText);
  const auto from = protocol::from_body<std::string>(envelope->body["from"]);
  std::optional<Body> body;
  read_body(*envelope, body);
  return body && from ? std::optional(Message{*body, *from}) : std::nullopt;
}

namespace key {

std::string inbox(std::int64_t ticket) { return fmt::format("accel/inbox/{}", ticket); }
std::string broadcast(std::int64_t number) { return fmt::format("accel/broadcast/{}", number); }
std::string answer(const std::string& token) { return "accel/answer/" + token; }
std::string place(const std::string& token) { return "accel/place/" + token; }
std::string killed(const std::string& token) { return "accel/killed/" + token; }
std::string verdict(int attempt, bool final) {
  return fmt::format("accel/{}/{}", final ? "verdict" : "survey", attempt);
}
std::string host(int attempt, int launcher) {
  return fmt::format("accel/host/{}/{}", attempt, launcher);
}
std::string reply(const std::string& token, int launcher) {
  return fmt::format("accel/reply/{}/{}", token, launcher);
}
std::string outcome(int attempt, int launcher) {
  return fmt::format("accel/outcome/{}/{}", attempt, launcher);
}

}  // namespace key
}  // namespace accel::rendezvous
