#include "supervise/failure_hook.hpp"

#include <sys/mman.h>

#include <filesystem>

#include <fmt/format.h>

#include "base/log.hpp"
#include "render/report_json.hpp"

namespace accel::supervise {

FailureHook::FailureHook(const Context& context, const config::SupervisionOptions& options,
                         RunFiles& files, std::string scratch_folder)
    : context_(context),
      has_command_(!options.on_failure.empty()),
      files_(files),
      scratch_folder_(std::move(scratch_folder)),
      hook_(context, options.on_failure, options.hook_timeout, /*shown=*/true) {}

void FailureHook::run(bool final) {
  if (!has_command_) return;
  hook_.run({{"ACCEL_REPORT", provide_report(final)}}, [](const std::string& fault) {
    if (!fault.empty()) log::warn("--on_failure " + fault);
  });
}

/// Writes report.json for the --on_failure command, and returns its path. If no disk has room, or
/// the job restarts too quickly for the file to be rewritten each time, the path is that of a copy
/// in memory, which lasts until the next call.
std::string FailureHook::provide_report(bool final) {
  if (final || files_.is_report_due()) {
    if (auto path = files_.write_report_now(final, scratch_folder_)) return *path;
  }
  const std::string report = render::report_json(context_.recorder.record(), final);
  report_in_memory_ = Fd(memfd_create("report.json", MFD_CLOEXEC));
  if (!report_in_memory_ || !write_all(report_in_memory_.get(), report))
    log::warn("cannot give the report to --on_failure: " + errno_text());
  std::error_code ignored;
  return fmt::format("{}/fd/{}", std::filesystem::canonical("/proc/self", ignored).string(),
                     report_in_memory_.get());
}

// Only the last run of --on_failure can still have processes to end here. Those that earlier runs
// left behind were ended together with the ranks of the restart that followed.
void FailureHook::finish(const std::function<void()>& then) {
  hook_.when_idle([this, then] {
    if (!hook_.has_run()) return then();
    orphans_.emplace(context_.io, context_.children, context_.shutdown_timeout, /*store_port=*/0,
                     [](pid_t) { return Orphans::Kind::independent; });
    orphans_->end_all([this, then] {
      hook_.close_output();
      then();
    });
  });
}

}  // namespace accel::supervise
