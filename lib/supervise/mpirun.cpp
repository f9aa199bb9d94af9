#include <array>
#include <csignal>

#include "plan/plan.hpp"
#include "supervise/launchers.hpp"

namespace accel::supervise {
namespace {

class Mpirun final : public Workload {
 public:
  Mpirun(const Context& context, const plan::Placement& placement)
      : state_(context.state),
        command_{placement.launchers.front().argv, context.inherited},
        child_(context, {&context.consoles.out()}, {&context.consoles.err()}) {
    // On its command line, mpirun would take some of the program's arguments for its own.
    command_.environment[plan::kRemoteVariable] = message::encode(placement.job_of(0));
  }

  void meet(int /*attempt*/) override { state_.met(); }

  void start() override {
    child_.start_from_path(command_, -1, [this](ExitStatus status) {
      exit_code_ = status.shell_code();
      child_.out.finish();
      child_.err.finish();
      state_.ended();
    });
  }

  // Only these two signals make mpirun end its tasks and remove its files.
  void stop(int signal, StopReason /*reason*/) override {
    if (signal != 0) child_.signal(signal == SIGINT ? SIGINT : SIGTERM);
  }
  void kill() override { child_.signal(SIGINT); }
  void abandon() override { child_.signal(SIGKILL, /*group=*/true); }

  void pass_on(int signal) override {
    if (signal == SIGUSR1 || signal == SIGUSR2) child_.signal(signal);
  }

  std::string still_running() const override { return "mpirun"; }

  // Its first task has printed the report.
  void conclude(int stop_signal) override {
    state_.concluded({stop_signal != 0 ? kExitSignalBase + stop_signal : exit_code_});
  }

 private:
  JobState& state_;
  Command command_;
  Child child_;
  int exit_code_ = 0;
};

}  // namespace

std::unique_ptr<Workload> mpirun(const Context& context, const plan::Placement& placement) {
  return std::make_unique<Mpirun>(context, placement);
}

}  // namespace accel::supervise
