// The supervisor: the process whose one event loop runs a job to its end.
#pragma once

#include <functional>
#include <memory>

#include "host/host.hpp"
#include "supervise/output/logs.hpp"
#include "supervise/parent.hpp"

namespace accel::supervise {

struct Setup {
  Policy policy;
  const config::Options& options;
  const host::Host& host;
  std::string job_id;
  bool keeps_record = true;  ///< If false, the job's record is not written to disk.
  Logs& logs;
  Parent& parent;
};

/// Forks the supervisor process, which calls `make_workload` and runs the resulting Workload until
/// the job ends. Returns accel's exit code.
int supervise(const Setup& setup,
              const std::function<std::unique_ptr<Workload>(const Context&)>& make_workload);

}  // namespace accel::supervise
