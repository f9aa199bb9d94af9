// Finds the store at the rendezvous endpoint, and hosts the store if the endpoint is this machine.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/network.hpp"
#include "rendezvous/client/endpoint_resolver.hpp"
#include "rendezvous/session.hpp"
#include "rendezvous/store/store_host.hpp"

namespace accel::rendezvous {

class StoreConnector {
 public:
  class Owner {
   public:
    /// A store has answered at `address`. This is called again if the store on this machine turns
    /// out not to be the one at the endpoint; this machine's store has then been closed.
    virtual void found(const std::string& address, const Greeting& greeting) = 0;
    /// The process of this machine's store has ended.
    virtual void store_died(const Error& death) = 0;
    /// This machine should host the store, but cannot.
    virtual void cannot_host(const Error& error) = 0;
    /// Returns this launcher's request to join the job, under a new random id (its token). It is
    /// called when this machine opens a store, whose coordinator admits this launcher first.
    virtual StoreMessage new_join() = 0;

   protected:
    ~Owner() = default;
  };

  /// Where the endpoint's name leads: to this machine, to another machine, or to no address at all.
  enum class Leads { here, elsewhere, nowhere };

  StoreConnector(asio::io_context& io, Children& children, const plan::JobSpec& job,
                 host::Host host, Owner& owner, Session::Listener& listener);

  /// Looks for the store until it is found, or until `stop` is called.
  void look() { endpoint_resolver_.look(); }
  void stop();
  /// Returns why the store has not been found so far, such as "connection refused".
  const std::string& obstacle() const { return endpoint_resolver_.obstacle(); }

  /// Sets whether `look` may open a store on this machine. At first it may.
  void allow_hosting(bool allowed) { may_host_ = allowed; }
  /// True if this launcher hosts the store.
  bool hosts() const { return store_.has_value(); }
  /// True if this launcher hosts the store, though the endpoint is not known to lead here.
  bool hosts_unconfirmed() const { return competitor_search_.has_value(); }
  /// Call this once other machines have reached the store, which shows that the endpoint works.
  void trust_endpoint() { competitor_search_.reset(); }
  /// Resolves the endpoint's name again, if this launcher hosts the store because that name led to
  /// this machine. In any other case, `then` gets `Leads::here` at once.
  void verify(std::function<void(Leads)> then);
  /// True if this launcher hosts the store, and a machine with ranks is lost or has long been
  /// silent.
  bool misses_machines() const { return store_ && store_->misses_machines(); }

  /// Kills the store on this machine, if there is one.
  void drop_store() { store_.reset(); }
  /// Closes the store on this machine once no launcher needs it, or after `timeout` seconds. Then
  /// calls `done`, at once if there is no store.
  void close(double timeout, std::function<void()> done);

 private:
  /// Opens a store if the endpoint is this machine. Returns the addresses to connect to.
  text::Strings host_if_ours(const text::Strings& resolved);
  /// Listens on `bound`, which this machine reaches at `address`. Opens no store if another
  /// launcher on this machine has claimed the port, or if the port is briefly busy.
  void open_store(const std::string& bound, const std::string& address);
  std::optional<AttemptFile> attempt_file(const Join& own) const;
  void watch_for_competing_host(const std::string& token);

  asio::io_context& io_;
  Children& children_;
  const config::Options& options_;
  plan::ClusterSpec cluster_;
  host::Host host_;
  Owner& owner_;
  Session::Listener& listener_;
  EndpointResolver endpoint_resolver_;
  std::optional<EndpointResolver> competitor_search_;
  Resolver resolver_;
  /// Holding this descriptor keeps other launchers on this machine from hosting a store on the same
  /// port. It is kept when the store dies, as they could not know that this one's ranks still run.
  Fd claim_;
  std::optional<StoreHost> store_;
  bool endpoint_is_ours_ = false;  ///< True if the endpoint's name has resolved to this machine.
  bool may_host_ = true;
  int busy_tries_ = 0;  ///< How many times in a row the port was in use.
};

}  // namespace accel::rendezvous
