// Turns the outcomes of an attempt's machines into what the user is told.
#pragma once

#include "rendezvous/session.hpp"

namespace accel::supervise {

/// Judges an attempt that has ended, and decides whether the job restarts.
protocol::Report judge_attempt(const rendezvous::Outcomes& outcomes,
                               const analysis::AttemptContext& context);

protocol::HangWarning explain_hang(const rendezvous::Outcomes& outcomes);

}  // namespace accel::supervise
