// Prints the plan for --dry_run: the ranks of this machine, or the launchers of other hosts.
#pragma once

#include "plan/plan.hpp"

namespace accel {

void print_text(const plan::JobSpec& job, const host::Host& host);
void print_text(const plan::Placement& placement, const host::Host& host);
void print_json(const plan::JobSpec& job, const host::Host& host, const text::Strings& warnings);
void print_json(const plan::Placement& placement, const host::Host& host,
                const text::Strings& warnings);

}  // namespace accel
