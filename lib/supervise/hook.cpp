#include "supervise/hook.hpp"

#include <algorithm>
#include <csignal>
#include <utility>

#include <fmt/format.h>

namespace accel::supervise {

Hook::Hook(const Context& context, std::string command, double timeout, bool shown)
    : context_(context),
      command_(std::move(command)),
      timeout_(timeout),
      shown_(shown),
      deadline_(context.io) {}

void Hook::run(const Environment& variables, OnEnd on_end) {
  static constexpr std::size_t kOutputKept = 300;
  cancel();
  on_end_ = std::move(on_end);
  close_output();
  output_.clear();
  const Relay::Options stream{.console = shown_ ? &context_.consoles.err() : nullptr,
                              .process = -1,
                              .terminal = false,
                              .filter = [this](std::string_view bytes, const Relay::Sink& show) {
                                output_ += bytes;
                                output_.erase(
                                    0, output_.size() - std::min(output_.size(), kOutputKept));
                                show(bytes);
                              }};
  Environment environment = variables;
  environment.insert(context_.inherited.begin(), context_.inherited.end());
  const auto finish_in = [this](double seconds, const std::string& fault) {
    deadline_.start(seconds, [this, fault] { finish(fault); });
  };
  // It takes several scans of the command's process to tell whether it is writing files or
  // uploading, so `enforce_deadline` starts scanning shortly before the timeout.
  constexpr double kTimeToDetectSave = 2;
  activity_ = {};
  deadline_.start(std::max(timeout_ - kTimeToDetectSave, timeout_ / 2),
                  [this, deadline = now() + timeout_] { enforce_deadline(deadline); });
  process_ = std::make_unique<Child>(context_, stream, stream);
  try {
    process_->start({{"/bin/sh", "-c", command_}, environment}, -1, [=, this](ExitStatus status) {
      const std::string last_line = text::last_line(output_);
      finish_in(0,
                status.ok() ? "" : status.describe() + (last_line.empty() ? "" : ": " + last_line));
    });
  } catch (const std::exception& error) {
    finish_in(0, fmt::format("could not start: {}", error.what()));
  }
}

void Hook::enforce_deadline(double deadline) {
  Connections connections;
  activity_.look(process_->pid(), Activity::Stage::finishing, connections);
  const std::string saving = activity_.saving();
  if (now() < deadline + (saving.empty() ? 0 : context_.shutdown_timeout))
    return deadline_.start(kScanInterval, [=, this] { enforce_deadline(deadline); });
  finish(fmt::format("took over {} (--hook_timeout){}", text::duration(timeout_),
                     saving.empty() ? "" : ", and was still " + saving + " when accel ended it"));
}

void Hook::cancel() {
  deadline_.cancel();
  if (!process_) return;
  if (process_->running()) {
    process_->signal(SIGKILL, /*group=*/true);
    context_.children.forget(process_->pid());
  }
  last_run_ = std::move(process_);
}

void Hook::close_output() {
  if (!last_run_) return;
  last_run_->out.finish();
  last_run_->err.finish();
}

void Hook::finish(const std::string& fault) {
  cancel();
  std::exchange(on_end_, nullptr)(fault);
  if (on_idle_) std::exchange(on_idle_, nullptr)();
}

void Hook::when_idle(std::function<void()> then) {
  if (!process_) return then();
  on_idle_ = std::move(then);
}

}  // namespace accel::supervise
