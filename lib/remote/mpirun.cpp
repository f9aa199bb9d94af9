// Runs a job through one mpirun, each of whose tasks is an accel that starts ranks on its host.
#include <csignal>

#include "plan/plan.hpp"
#include "remote/downlink.hpp"
#include "remote/launch.hpp"

namespace accel::remote {
namespace {

using supervise::StopReason;

/// mpirun forwards its stdin only to its first task, so messages to the job, such as a request to
/// stop, go to that task on behalf of all.
class Mpirun final : public supervise::Workload, supervise::Processes {
 public:
  Mpirun(const supervise::Context& context, const plan::Placement& placement)
      : state_(context.state),
        command_{placement.launchers.front().argv, context.inherited},
        mpirun_(context, 0, placement.shared, std::bind_front(&Mpirun::handle, this)) {
    // The job's description travels in an environment variable, because on the command line mpirun
    // would take some of the training program's arguments for its own.
    command_.environment[plan::kRemoteVariable] = encode(run_job_message(placement.job_of(0)));
  }

  void prepare() override { state_.ready(); }

  Processes& start() override {
    mpirun_.connect(command_, [this](ExitStatus status) {
      if (!report_) {
        report_ = protocol::report_of(status.shell_code(),
                                      status.signal ? "mpirun " + status.describe() : "");
      }
      mpirun_.out.finish();
      mpirun_.err.finish();
      state_.ended();
    });
    mpirun_.channel.request(protocol::Ping{}, std::nullopt,
                            [this](const auto& reply) { task_listens_ = reply.has_value(); });
    return *this;
  }

  // mpirun's first task has already printed the report, so only the exit code is chosen here. If
  // the tasks judged the run, their code stands even after a stop signal, since a rank may have
  // failed while saving a checkpoint.
  void conclude(int stop_signal) override {
    const bool stopped = stop_signal != 0 && !report_->is_verdict();
    state_.concluded(stopped ? protocol::report_of(kExitSignalBase + stop_signal) : *report_);
  }

  void answer(const protocol::Envelope& request, const protocol::OnReply& reply) override {
    reply(request.type == protocol::GetStatus::kType ? protocol::Json(state_.status()) : nullptr);
  }

 private:
  // A signal to mpirun makes it kill its tasks within a second. So the signal is sent as a message
  // to the first task instead, and mpirun is signalled only if that task has not answered a ping.
  void stop(int signal, StopReason reason) override {
    if (signal == 0 || reason != StopReason::requested) return;
    task_listens_ ? mpirun_.channel.send(wrap(protocol::Signal{signal})) : kill();
  }
  bool needs_time_to_save() override { return std::exchange(still_saving_, false); }
  // After a task has failed, mpirun is already aborting and would crash on SIGTERM, so it gets
  // SIGKILL instead.
  void kill() override { report_ ? abandon() : mpirun_.signal(SIGTERM); }
  void abandon() override { mpirun_.signal(SIGKILL, /*group=*/true); }

  void pass_on(int signal) override {
    if (signal == SIGUSR1 || signal == SIGUSR2) mpirun_.signal(signal);
  }

  std::string still_running() const override { return "mpirun"; }

  void handle(const protocol::Envelope& event) {
    still_saving_ |= event.type == protocol::StillSaving::kType;
    const auto report = protocol::unwrap<protocol::Report>(event);
    if (!report || report->exit_code == 0 || report_) return;
    report_ = report;
    // Reporting the failure starts JobState's shutdown timeout, after which mpirun is killed.
    // mpirun would otherwise wait for ever for a machine that is cut off.
    state_.failed(/*may_be_victim=*/false);
  }

  supervise::JobState& state_;
  Command command_;
  Downlink mpirun_;
  bool task_listens_ = false;
  bool still_saving_ = false;  ///< True if a task has said so since the last shutdown timeout.
  std::optional<protocol::Report> report_;
};

}  // namespace

std::unique_ptr<supervise::Workload> mpirun(const supervise::Context& context,
                                            const plan::Placement& placement) {
  return std::make_unique<Mpirun>(context, placement);
}

}  // namespace accel::remote
