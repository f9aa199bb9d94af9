// What ranks, launchers and clients send.
#include <stdexcept>

#include "protocol/shared/observer.hpp"
#include "render/report.hpp"
#include "render/status_data.hpp"
#include "render/status_text.hpp"
#include "rendezvous/coordinator/coordinator.hpp"
#include "supervise/uplink.hpp"
#include "supervise/verdicts.hpp"
#include "target.hpp"

namespace accel::fuzz {
namespace {

void require_printable(const std::string& text) {
  if (text::contains(text, "\x1b"))
    throw std::logic_error("an escape gets through: " + text::escaped(text));
}

const protocol::Stack kStack{
    {"/env/site-packages/torch/distributed/distributed_c10d.py", 9, "all_reduce", "work.wait()"},
    {"train.py", 41, "main", "step()"}};
const protocol::ProcessGroup kGroup{
    "", {0, 1}, 4, {4, "all_reduce", "Float[8]", kStack}, {{3, "broadcast", "Float[2]", kStack}}};
const protocol::Exception kException{"ValueError", "no shard", kStack};
const protocol::Snapshot kSnapshot{
    {{"MainThread", kStack}, {"pin", kStack}}, {kGroup}, {kException}};

analysis::Outcome outcome_of(int first_rank, double hung_after = 0) {
  analysis::Outcome outcome{.host = "a",
                            .seconds = 3,
                            .machines = 2,
                            .world_size = 4,
                            .hung_after = hung_after,
                            .idle = 2,
                            .gpu_faults = {"GPU 0 is lost"}};
  for (const int rank : {first_rank, first_rank + 1}) {
    outcome.ranks.push_back(
        {.rank = rank,
         .device = "GPU 0",
         .pid = 7,
         .status = {.code = 1},
         .words = {"Connection closed by peer", true, true, analysis::Trouble::lost_peer},
         .position = analysis::rank_snapshot(kSnapshot)});
    outcome.ranks.back().position.state = 'S';
  }
  return outcome;
}

std::string encoded(const analysis::Outcome& outcome) { return analysis::encode(outcome, 1 << 20); }

void judge_beside_a_sound_one(const std::string& outcome) {
  const std::vector<std::string> all{encoded(outcome_of(0)), outcome};
  const supervise::Judgement judgement = supervise::judge_attempt(all, {}, 1);
  require_printable(supervise::report_in(judgement.verdict).text);
  require_printable(supervise::stall_in(supervise::explain_stall(all)).text);
}

void take_fact(const std::string& bytes) {
  const auto fact = protocol::decode(bytes);
  if (!fact) return;
  analysis::Outcome outcome = outcome_of(2);
  analysis::RankOutcome& rank = outcome.ranks.front();
  if (const auto snapshot = protocol::from_body<protocol::Snapshot>(fact->body))
    rank.position = analysis::rank_snapshot(*snapshot);
  if (const auto ending = protocol::unwrap<protocol::Ending>(*fact);
      ending && !ending->chain.empty())
    rank.words = analysis::rank_error(*ending);
  judge_beside_a_sound_one(encoded(outcome));
}

void take_last_words(const std::string& bytes) {
  if (const auto record = contract::parse_error_record(bytes)) {
    require_printable(analysis::rank_error(*record).text);
    const analysis::Chunk output{true, record->stack + record->message};
    require_printable(analysis::rank_error({&output, 1}).text);
  }
}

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
                                                     {Question{"?", "t", 1}, "b"},
                                                     {Notice{Notice::Kind::failed}, "b"},
                                                     {Concluded{}, "a"},
                                                     {Concluded{}, "b"},
                                                     {Judged{true, {true, 1, 1}}, "a"},
                                                     {Ready{1, 60, 1}, "a"},
                                                     {Ready{2, 60, 1}, "b"},
                                                     {Vanished{}, "b"},
                                                     {returning, "c"},
                                                     {End{1, "bye"}, "c"}}) {
    messages.push_back(nlohmann::json::parse(encode(message)));
  }
  return messages.dump();
}

void coordinate(const std::string& bytes) {
  rendezvous::Coordinator coordinator(
      hello_of(0), "a", 30,
      [](const std::string&, const rendezvous::Body& body) { rendezvous::encode({body}); },
      [](const std::string&) { return false; });
  rendezvous::decode(bytes);
  for (const nlohmann::json& each : message::decode<nlohmann::json>(bytes).value_or(nullptr)) {
    if (const auto message = rendezvous::decode(message::encode(each)))
      coordinator.receive(*message);
    coordinator.pass(1);
    coordinator.take_obsolete_keys();
  }
}

analysis::Answer answer() {
  analysis::MachineStatus machine{.host = "a",
                                  .state = "running",
                                  .changes = {"b arrived"},
                                  .world_size = 2,
                                  .productive = 1,
                                  .idle = 200};
  machine.ranks = {{.rank = 0, .pid = 5, .state = "waiting"},
                   {.rank = 1, .pid = 6, .state = "running"}};
  machine.outcome = encoded(outcome_of(0));
  return {{"abc", 4, "train.py"}, 300, {machine}};
}

void show(const analysis::JobStatus& job) {
  require_printable(render::status_text(job, 80) + render::stacks_text(job, -1) +
                    render::jobs_text({job}));
  render::status_json(job);
}

void take_answer(const std::string& bytes) {
  message::decode<analysis::Question>(bytes);
  auto taken = message::decode<analysis::Answer>(bytes, bytes.size());
  if (!taken) return;
  // A million ranks are allowed, and would take most of the time.
  for (auto& machine : taken->machines) machine.world_size = std::min(machine.world_size, 300);
  analysis::JobStatus job(*taken);
  render::add_verdict(job, *taken);
  show(job);
}

const bool kAdded =
    add({"facts",
         {protocol::encode({"reply", 1, kSnapshot}),
          encode(wrap(protocol::Ending{1, kStack, {kException}, {kException}, {kGroup}}))},
         take_fact}) &&
    add({"error files",
         {contract::to_json(
             {"KeyError: 3",
              "Traceback (most recent call last):\n  File \"t.py\", line 1, in f\n    x\n", 1, 2, 9,
              1})},
         take_last_words}) &&
    add({"outcomes",
         {encoded(outcome_of(2)), encoded(outcome_of(2, 60))},
         judge_beside_a_sound_one}) &&
    add({"the inbox", {conversation()}, coordinate}) &&
    add({"ssh",
         {message::encode(supervise::Order(supervise::order::Describe{})),
          message::encode(supervise::Reply(supervise::Result{1, "failed"})),
          message::encode(plan::RemoteJob{})},
         [](const std::string& bytes) {
           message::decode<supervise::Order>(bytes);
           message::decode<plan::RemoteJob>(bytes);
           const auto reply = message::decode<supervise::Reply>(bytes);
           if (const auto* result = reply ? std::get_if<supervise::Result>(&*reply) : nullptr)
             supervise::show(*result);
         }}) &&
    add({"the control socket",
         {message::encode(answer()), message::encode(analysis::Question{})},
         take_answer}) &&
    add({"report.json", {render::judge({outcome_of(0)}).json}, [](const std::string& bytes) {
           if (const auto job = analysis::ended_job(bytes, "logs")) show(*job);
         }});

}  // namespace
}  // namespace accel::fuzz
