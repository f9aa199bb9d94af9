// The judge's findings, as they pass between launchers.
#pragma once

#include <string>
#include <vector>

#include "render/report.hpp"
#include "rendezvous/verdict.hpp"

namespace accel::supervise {

struct Judgement {
  render::Report report;
  rendezvous::Verdict verdict;  ///< Has the report too, but of a large job not all its ranks.
};

/// Of the encoded outcomes of an attempt's launchers, which are empty for those that are lost.
Judgement judge_attempt(const std::vector<std::string>& outcomes,
                        const rendezvous::AttemptContext& circumstances, int max_restarts);
render::Report report_in(const rendezvous::Verdict& verdict);

std::string explain_stall(const std::vector<std::string>& outcomes);
render::HangWarning stall_in(const std::string& explanation);

}  // namespace accel::supervise
