#include "rendezvous/session.hpp"

#include <utility>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/network.hpp"
#include "plan/plan.hpp"
#include "rendezvous/client/shared_session.hpp"

namespace accel::rendezvous {
namespace {

/// The session of a job that has only one launcher. It needs no store.
class SoloSession final : public Session {
 public:
  SoloSession(asio::io_context& io, const plan::JobSpec& job, Listener& listener)
      : next_turn_(io),
        deadline_(io),
        listener_(listener),
        membership_(plan::as_configured(job)),
        wanted_port_(job.cluster.port),
        needs_port_(job.distributed),
        max_restarts_(job.options.supervision.max_restarts),
        join_timeout_(job.options.machines.join_timeout.value) {}

  void join() override {}

  void offer(const std::string& fault) override {
    if (!fault.empty()) return sit_out(fault);
    deadline_.cancel();
    fault_.clear();
    if (needs_port_) membership_.master_port = reserve();
    next_turn_.start(0, [this] { listener_.assigned(membership_); });
  }

  void announce(const Notice& /*notice*/) override {}

  void ask_others(const protocol::Envelope& /*request*/, double /*timeout*/,
                  const protocol::OnMachineReplies& then) override {
    then({});
  }

  Standing standing() const override {
    return {.attempt = membership_.attempt, .restarts = membership_.restarts, .awaited = fault_};
  }

  void share(const analysis::Outcome& outcome) override {
    next_turn_.start(0,
                     [this, outcome] { listener_.hang_explained(listener_.explain({outcome})); });
  }

  void conclude(const analysis::Outcome& outcome) override {
    next_turn_.start(0, [this, outcome] {
      protocol::Report report =
          listener_.judge({outcome}, {membership_.attempt, membership_.restarts, max_restarts_});
      membership_.attempt = membership_.restarts = report.restart.restarts;
      listener_.concluded(std::move(report));
    });
  }

  void leave(const Error& /*why*/, bool /*ends_job*/, std::function<void()> done) override {
    deadline_.cancel();
    next_turn_.start(0, std::move(done));
  }

 private:
  void sit_out(const std::string& fault) {
    if (std::exchange(fault_, fault) != fault)
      next_turn_.start(0,
                       [this] { listener_.changed("this machine cannot take part: " + fault_); });
    if (deadline_.running()) return;
    deadline_.start(join_timeout_, [this] {
      listener_.aborted(Error(fault_ + "; gave up at --rdzv_timeout", kExitTimeout));
    });
  }

  /// Reserves a port for the workers' store. Only the first attempt asks for the configured port,
  /// because the connections of an earlier attempt may linger on that port.
  int reserve() {
    const int wanted = std::exchange(wanted_port_, 0);
    auto port = reserve_port(wanted);
    if (!port) {
      port = reserve_port(0);
      log::warn("port {} is in use, so the ranks use port {}", wanted, port->number);
    }
    port_ = std::move(*port);
    return port_.number;
  }

  Timer next_turn_;
  Timer deadline_;
  Listener& listener_;
  plan::Membership membership_;
  int wanted_port_;
  bool needs_port_;
  int max_restarts_;
  double join_timeout_;
  ReservedPort port_;
  std::string fault_;
};

}  // namespace

std::unique_ptr<Session> open_session(asio::io_context& io, Children& children,
                                      const plan::JobSpec& job, const host::Host& host,
                                      Session::Listener& listener, const std::string& job_id) {
  if (job.cluster.has_peers())
    return std::make_unique<SharedSession>(io, children, job, host, listener, job_id);
  return std::make_unique<SoloSession>(io, job, listener);
}

}  // namespace accel::rendezvous
