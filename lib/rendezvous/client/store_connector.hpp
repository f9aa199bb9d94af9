#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/network.hpp"
#include "rendezvous/client/endpoint_resolver.hpp"
#include "rendezvous/session.hpp"
#include "rendezvous/store/store_host.hpp"

namespace accel::rendezvous {

/// Finds the job's store at the meeting place, and hosts it there if that place is this machine.
class StoreConnector {
 public:
  class Owner {
   public:
    /// The store may be another than the last time, and this machine may have given its own up.
    virtual void found(const std::string& address, const Greeting& greeting) = 0;
    /// The process of this machine's store has ended.
    virtual void store_died(const Error& death) = 0;
    virtual void cannot_host(const Error& error) = 0;
    /// What a coordinator on this machine is to know of its launcher.
    virtual Message introduction() = 0;

   protected:
    ~Owner() = default;
  };

  StoreConnector(asio::io_context& io, Children& children, const plan::JobSpec& job,
                 host::Host host, Owner& owner, Session::Listener& listener);

  void look() { endpoint_resolver_.look(); }
  /// A launcher that has missed a part of the job must not carry that on: it may have ended.
  void allow_hosting(bool allowed) { may_host_ = allowed; }
  void stop();
  const std::string& obstacle() const { return endpoint_resolver_.obstacle(); }

  bool hosts() const { return store_.has_value(); }
  /// Whether it hosts the store at a meeting place that may not lead here.
  bool hosts_blindly() const { return rival_.has_value(); }
  /// Machines have met here, so it does.
  void trust_address() { rival_.reset(); }
  enum class Leads { here, elsewhere, nowhere };
  /// Looks the meeting place up again, if the store is here because that was this machine.
  void verify(std::function<void(Leads)> then);
  bool misses_machines() const { return store_ && store_->misses_machines(); }
  void drop_store() { store_.reset(); }
  /// Calls `done` once the store here, if any, is deserted, or after `timeout` seconds.
  void close(double timeout, std::function<void()> done);

 private:
  text::Strings host_if_ours(const text::Strings& resolved);
  void open_store(const std::string& bound, const std::string& address);
  std::optional<AttemptFile> attempt_file(const Hello& own) const;
  void watch_for_rival(const std::string& token);

  asio::io_context& io_;
  Children& children_;
  const config::Options& options_;
  plan::ClusterSpec cluster_;
  host::Host host_;
  Owner& owner_;
  Session::Listener& listener_;
  EndpointResolver endpoint_resolver_;
  std::optional<EndpointResolver> rival_;
  Resolver resolver_;
  /// Keeps this machine's other launchers from hosting. It outlasts a store that dies, since they
  /// could not know that this launcher's ranks still run.
  Fd claim_;
  std::optional<StoreHost> store_;
  bool place_is_ours_ = false;
  bool may_host_ = true;
  int busy_rounds_ = 0;
};

}  // namespace accel::rendezvous
