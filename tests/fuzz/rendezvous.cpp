// Fuzzes the coordinator with the messages that launchers post to its inbox.
#include "rendezvous/coordinator/coordinator.hpp"
#include "target.hpp"

namespace accel::fuzz {
namespace {

rendezvous::Hello hello_of(int index) {
  return {.job_id = "j",
          .host_name = "n",
          .launchers = 2,
          .min_machines = 2,
          .max_restarts = 1,
          .index = index,
          .shares_machine = true,
          .dialled = "10.0.0.1",
          .address = "10.0.0.2",
          .devices = {"a", "b"}};
}

/// A whole attempt, as the coordinator's inbox has it.
std::string conversation() {
  using namespace rendezvous;
  Hello returning = hello_of(1);
  returning.history = {"a", {"a/1", 1, 1, 2, 0}, 1, true};
  nlohmann::json messages;
  for (const Message& message : std::vector<Message>{{hello_of(1), "b"},
                                                     {Ready{1, 60}, "a"},
                                                     {Ready{2, 60}, "b"},
                                                     {Notice{.kind = Notice::Kind::idle}, "b"},
                                                     {Shared{}, "b"},
                                                     {Heartbeat{.next_broadcast = 1}, "b"},
                                                     {Question{{"?"}, "t", 1}, "b"},
                                                     {Notice{Notice::Kind::failed}, "b"},
                                                     {Concluded{}, "a"},
                                                     {Concluded{}, "b"},
                                                     {Judged{true, {true, 1}, 1}, "a"},
                                                     {Ready{1, 60, 1}, "a"},
                                                     {Ready{2, 60, 1}, "b"},
                                                     {Vanished{}, "b"},
                                                     {returning, "c"},
                                                     {End{1, "bye"}, "c"}}) {
    messages.push_back(nlohmann::json::parse(encode(message)));
  }
  return protocol::encode({"inbox", 0, messages});
}

void coordinate(const std::string& bytes) {
  rendezvous::Coordinator coordinator(
      hello_of(0), "a", 30,
      [](const std::string&, const rendezvous::Body& body) { rendezvous::encode({body}); },
      [](const std::string&) { return false; });
  rendezvous::decode(bytes);
  const protocol::Json inbox = protocol::decode(bytes).value_or(protocol::Envelope{}).body;
  for (const protocol::Json& each : inbox) {
    if (const auto message = rendezvous::decode(each.dump())) coordinator.receive(*message);
    coordinator.pass(1);
    coordinator.take_obsolete_keys();
  }
}

const bool kAdded = add({"the inbox", {conversation()}, coordinate});

}  // namespace
}  // namespace accel::fuzz
