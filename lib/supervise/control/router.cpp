#include "supervise/control/router.hpp"

#include "protocol/collect.hpp"

namespace accel::supervise {

void answer_here(JobState& state, Workload& workload, const protocol::Envelope& request,
                 const protocol::OnReply& reply) {
  if (request.type != protocol::Stop::kType) return workload.answer(request, reply);
  reply(protocol::to_body(protocol::Stop::Reply{}));
  state.stop_whole_job();
}

void Router::operator()(const protocol::Envelope& request, const protocol::OnReply& reply) const {
  const auto ask = protocol::unwrap<protocol::AskMachines>(request);
  ask ? ask_machines(*ask, reply) : answer_here(state_, workload_, request, reply);
}

void Router::ask_machines(const protocol::AskMachines& ask, const protocol::OnReply& reply) const {
  using Replies = std::vector<protocol::MachineReply>;
  constexpr std::size_t kHere = 0, kOthers = 1;
  const auto send_all = [&recorder = recorder_, runs_ranks = workload_.runs_ranks(),
                         reply](std::vector<Replies> parts) {
    Replies& all = parts[kOthers];
    if (runs_ranks || all.empty()) all.insert(all.begin(), std::move(parts[kHere].front()));
    const job::Record& record = recorder.record();
    reply(protocol::AskMachines::Reply{record.info(), record.seconds(), std::move(all)});
  };
  const auto take = protocol::collect<Replies>(2, send_all);

  // Ask the other machines before this one, because a Stop request may make this accel leave the
  // job at once.
  if (ask.everywhere) {
    workload_.ask_others(ask.request, ask.timeout, std::bind_front(take, kOthers));
  } else {
    take(kOthers, {});
  }
  answer_here(state_, workload_, ask.request,
              [take, host = recorder_.record().started.host](const protocol::Json& body) {
                take(kHere, {{host, body}});
              });
}

}  // namespace accel::supervise
