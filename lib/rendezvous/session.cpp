#include "rendezvous/session.hpp"

#include <utility>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/network.hpp"
#include "plan/plan.hpp"
#include "rendezvous/shared_session.hpp"

namespace accel::rendezvous {
namespace {

/// The session of a job's only launcher, which has nobody to wait for.
class Solo final : public Session {
 public:
  Solo(asio::io_context& io, const plan::JobSpec& job, Listener& listener)
      : next_turn_(io),
        listener_(listener),
        membership_(plan::as_configured(job)),
        wanted_port_(job.cluster.port),
        needs_port_(job.distributed) {}

  void meet(int attempt) override {
    membership_.attempt = attempt;
    if (needs_port_) membership_.master_port = reserve();
    next_turn_.start(0, [this] { listener_.met(membership_); });
  }

  void announce(const Notice& /*notice*/) override {}

  void share(const std::string& outcome) override {
    next_turn_.start(0, [this, outcome] { listener_.surveyed({outcome}); });
  }

  void conclude(const std::string& outcome) override {
    next_turn_.start(0, [this, outcome] { listener_.concluded({outcome}); });
  }

  void leave(const Error& /*why*/, std::function<void()> done) override {
    next_turn_.start(0, std::move(done));
  }

 private:
  /// Only the first attempt asks for the wanted port: the last one's connections may linger on it.
  int reserve() {
    const int wanted = std::exchange(wanted_port_, 0);
    auto port = reserve_port(wanted);
    if (!port) {
      port = reserve_port(0);
      log::warn(
          fmt::format("port {} is in use, so the ranks meet on port {}", wanted, port->number));
    }
    port_ = std::move(*port);
    return port_.number;
  }

  Timer next_turn_;
  Listener& listener_;
  plan::Membership membership_;
  int wanted_port_;
  bool needs_port_;
  ReservedPort port_;
};

}  // namespace

std::unique_ptr<Session> open_session(asio::io_context& io, Children& children,
                                      const plan::JobSpec& job, const host::Host& host,
                                      Session::Listener& listener) {
  if (job.cluster.launchers > 1)
    return std::make_unique<SharedSession>(io, children, job, host, listener);
  return std::make_unique<Solo>(io, job, listener);
}

}  // namespace accel::rendezvous
