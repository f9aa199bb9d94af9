// Gives each request of protocol/control.hpp to the part of the supervisor that answers it.
#pragma once

#include "job/recorder.hpp"
#include "supervise/job_state.hpp"

namespace accel::supervise {

/// Answers a request that is meant for this launcher alone, wherever it came from.
void answer_here(JobState& state, Workload& workload, const protocol::Envelope& request,
                 const protocol::OnReply& reply);

/// Handles requests from commands such as `accel status`. For an AskMachines it passes the request
/// inside to this machine and, if wanted, to all others, and replies with their answers. Any other
/// request goes to `answer_here`.
class Router {
 public:
  Router(JobState& state, Workload& workload, job::Recorder& recorder)
      : state_(state), workload_(workload), recorder_(recorder) {}

  void operator()(const protocol::Envelope& request, const protocol::OnReply& reply) const;

 private:
  void ask_machines(const protocol::AskMachines& ask, const protocol::OnReply& reply) const;

  JobState& state_;
  Workload& workload_;
  job::Recorder& recorder_;
};

}  // namespace accel::supervise
