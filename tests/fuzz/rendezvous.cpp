// Fuzzes the coordinator with the messages that launchers post to its inbox.
#include "rendezvous/coordinator/coordinator.hpp"
#include "target.hpp"

namespace accel::fuzz {
namespace {

rendezvous::Join join_of(int index) {
  return {.run_id = "j",
          .host_name = "n",
          .max_launchers = 2,
          .min_machines = 2,
          .max_restarts = 1,
          .requested_index = index,
          .shares_machine = true,
          .store_address = "10.0.0.1",
          .address = "10.0.0.2",
          .devices = {"a", "b"}};
}

/// Returns the messages that the coordinator's inbox gets during a whole attempt.
std::string conversation() {
  using namespace rendezvous;
  Join returning = join_of(1);
  returning.history = {"a", {"a/1", 1, 1, 2, 0}, 1, true};
  nlohmann::json messages;
  for (const StoreMessage& message :
       std::vector<StoreMessage>{{join_of(1), "b"},
                                 {Offer{1, 60}, "a"},
                                 {Offer{2, 60}, "b"},
                                 {Notice{.kind = Notice::Kind::idle}, "b"},
                                 {OutcomeShared{}, "b"},
                                 {KeepAlive{.next_broadcast = 1}, "b"},
                                 {PeerRequest{{"?"}, "t", 1}, "b"},
                                 {Notice{Notice::Kind::failed}, "b"},
                                 {Concluded{}, "a"},
                                 {Concluded{}, "b"},
                                 {Judged{true, {true, 1}, 1}, "a"},
                                 {Offer{1, 60, 1}, "a"},
                                 {Offer{2, 60, 1}, "b"},
                                 {Disconnected{}, "b"},
                                 {returning, "c"},
                                 {Leave{1, "bye"}, "c"}}) {
    messages.push_back(nlohmann::json::parse(to_store(message)));
  }
  return protocol::encode({"inbox", 0, messages});
}

void coordinate(const std::string& bytes) {
  rendezvous::Coordinator coordinator(
      join_of(0), "a", 30,
      [](const std::string&, const rendezvous::StoreBody& body) { rendezvous::to_store({body}); },
      [](const std::string&) { return false; });
  rendezvous::from_store(bytes);
  const protocol::Json inbox = protocol::decode(bytes).value_or(protocol::Envelope{}).body;
  for (const protocol::Json& each : inbox) {
    if (const auto message = rendezvous::from_store(each.dump())) coordinator.receive(*message);
    coordinator.advance(1);
    coordinator.take_obsolete_keys();
  }
}

const bool kAdded = add({"the inbox", {conversation()}, coordinate});

}  // namespace
}  // namespace accel::fuzz
