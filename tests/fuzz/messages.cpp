// Fuzzes the analysis and its rendering with what ranks, launchers and clients send.
#include <stdexcept>

#include "protocol/shared/observer.hpp"
#include "remote/framing.hpp"
#include "render/evidence.hpp"
#include "render/report.hpp"
#include "render/report_json.hpp"
#include "render/status_data.hpp"
#include "render/status_text.hpp"
#include "supervise/parent.hpp"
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
        {{.rank = rank, .device = "GPU 0", .pid = 7, .status = {.code = 1}},
         analysis::error_from_exceptions({{"RuntimeError", "Connection closed by peer", kStack}}),
         analysis::rank_snapshot(kSnapshot)});
    outcome.ranks.back().snapshot.state = 'S';
  }
  return outcome;
}

std::string encoded(const analysis::Outcome& outcome) {
  return protocol::encode({"outcome", 0, outcome});
}

/// Returns the body of a message from another machine, as a launcher takes it.
protocol::Json body_of(const std::string& bytes) {
  return protocol::printable(protocol::decode(bytes).value_or(protocol::Envelope{}).body);
}

void judge_beside_a_sound_one(const std::string& outcome) {
  const analysis::Outcomes all{outcome_of(0), analysis::read_outcome(body_of(outcome))};
  require_printable(render::to_report(analysis::judge(all, {.max_restarts = 1})).text);
  require_printable(render::to_warning(analysis::analyze_stall(all)).text);
}

void take_observer_message(const std::string& bytes) {
  const auto message = protocol::decode(bytes);
  if (!message) return;
  analysis::Outcome outcome = outcome_of(2);
  analysis::RankOutcome& rank = outcome.ranks.front();
  if (const auto snapshot = protocol::from_body<protocol::Snapshot>(message->body))
    rank.snapshot = analysis::rank_snapshot(*snapshot);
  if (const auto ending = protocol::unwrap<protocol::Ending>(*message);
      ending && !ending->chain.empty())
    rank.error = analysis::error_from_exceptions(ending->chain, ending->members);
  judge_beside_a_sound_one(encoded(outcome));
}

void take_error_file(const std::string& bytes) {
  if (const auto record = contract::parse_error_record(bytes)) {
    require_printable(render::error_text(analysis::error_from_record(*record)));
    const analysis::Chunk output{true, record->stack + record->message};
    require_printable(render::error_text(analysis::error_from_output({output})));
  }
}

analysis::MachineStatus machine_status() {
  analysis::MachineStatus machine{.host = "a",
                                  .state = "running",
                                  .changes = {"b arrived"},
                                  .world_size = 2,
                                  .productive = 1,
                                  .idle = 200};
  machine.ranks = {{.rank = 0, .pid = 5, .state = "waiting"},
                   {.rank = 1, .pid = 6, .state = "running"}};
  machine.ranks[0].snapshot = analysis::rank_snapshot(kSnapshot);
  machine.outcome = outcome_of(0);
  return machine;
}

void show(const analysis::JobStatus& job) {
  require_printable(render::status_text(job, 80) + render::stacks_text(job, -1) +
                    render::jobs_text({job}));
  render::status_json(job);
}

void take_status(const std::string& bytes) {
  protocol::from_body<protocol::AskMachines>(body_of(bytes));
  auto machine = protocol::from_body<analysis::MachineStatus>(body_of(bytes));
  if (!machine) return;
  // A million ranks are allowed, and would take most of the time.
  machine->world_size = std::min(machine->world_size, 300);
  const analysis::StatusReplies replies{{"abc", 4, "train.py"}, 300, {*machine}};
  analysis::JobStatus job(replies);
  render::add_verdict(job, replies);
  show(job);
}

void take_report_json(const std::string& bytes) {
  if (const auto job = analysis::ended_job(bytes, "logs")) show(*job);
}

/// Reads a job record whose only event after the start is `event`.
void take_event(const std::string& event) try {
  const auto record = job::parse_record(encode(protocol::wrap(job::Started{})) + "\n" + event);
  take_report_json(render::report_json(job::merge({record.value()}), record->ended));
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): a later format is rightly refused.
}

protocol::Report report() { return render::to_report(analysis::judge({outcome_of(0)})); }

const bool kAdded =
    add({"observers",
         {protocol::encode({"reply", 1, kSnapshot}),
          encode(
              wrap(protocol::Ending{1, kStack, "no data", {kException}, {kException}, {kGroup}}))},
         take_observer_message}) &&
    add({"error files",
         {contract::to_json(
             {"KeyError: 3",
              "Traceback (most recent call last):\n  File \"t.py\", line 1, in f\n    x\n", 1, 2, 9,
              1})},
         take_error_file}) &&
    add({"outcomes",
         {encoded(outcome_of(2)), encoded(outcome_of(2, 60))},
         judge_beside_a_sound_one}) &&
    add({"ssh",
         {encode(wrap(report())), encode(remote::run_job_message({}))},
         [](const std::string& bytes) {
           remote::job_in(bytes);
           if (const auto sent = protocol::from_body<protocol::Report>(body_of(bytes)))
             supervise::show(with_fewer_ranks(*sent, 100));
         }}) &&
    add({"the control socket",
         {protocol::encode({"reply", 1, machine_status()}), encode(wrap(protocol::AskMachines{}))},
         take_status}) &&
    add({"job records",
         {encode(protocol::wrap(job::Started{})),
          encode(protocol::wrap(job::AttemptEnded{report()})),
          encode(protocol::wrap(job::Ended{report()}))},
         take_event}) &&
    add({"report.json", {report().details.dump()}, take_report_json});

}  // namespace
}  // namespace accel::fuzz
