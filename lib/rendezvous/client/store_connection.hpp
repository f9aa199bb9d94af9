// Keeps one launcher connected to the job's store, from finding the store to leaving the job.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/log.hpp"
#include "base/network.hpp"
#include "rendezvous/client/link.hpp"
#include "rendezvous/client/rank_lease.hpp"
#include "rendezvous/client/store_connector.hpp"
#include "rendezvous/session.hpp"

namespace accel::rendezvous {

/// Finds the c10d store through which the job's launchers talk, asks its coordinator to admit this
/// launcher, and reads the coordinator's broadcasts. It passes those, and any loss of the store, to
/// the Handler, which decides what to do.
class StoreConnection final : private StoreConnector::Owner {
 public:
  enum class Phase {
    idle,
    finding,  ///< The launcher looks for the store, or waits for its Admission.
    admitted,
    finished,  ///< The job's last attempt is over, so losing the store no longer matters.
    over,      ///< The launcher has left the job, or has been aborted.
  };

  /// How the store was lost.
  enum class Loss {
    closed,     ///< The connection was closed or reset.
    silent,     ///< The store may be alive, and may start a new attempt at any moment.
    host_left,  ///< The store's host has left the job in an orderly way.
  };

  class Handler {
   public:
    /// The coordinator has admitted this launcher. `round` is the job's latest attempt.
    virtual void admitted(const Round& round) = 0;
    /// Handles a broadcast. No further one comes until the handler calls `await_broadcast`.
    virtual void received(const StoreBody& broadcast) = 0;
    /// The store is lost. The handler must call `reconnect` or `abort`.
    virtual void store_lost(const Error& why, Loss how) = 0;
    /// True if the job has had an attempt, as far as this launcher knows.
    virtual bool job_has_begun() const = 0;

   protected:
    ~Handler() = default;
  };

  StoreConnection(asio::io_context& io, Children& children, const plan::JobSpec& job,
                  const host::Host& host, const std::string& job_id, Handler& handler,
                  Session::Listener& listener, RankLease& lease);
  StoreConnection(const StoreConnection&) = delete;
  StoreConnection& operator=(const StoreConnection&) = delete;
  ~StoreConnection();

  Phase phase() const { return phase_; }
  /// Returns the open connection to the store, which is empty while the launcher has no store.
  std::optional<Link>& link() { return link_; }
  /// Returns what this launcher tells a coordinator about itself.
  const Join& join() const { return join_; }
  /// Returns this launcher's record of the job's latest attempt. It is sent with the Join after a
  /// store is lost, so that the next store's coordinator can continue the job.
  History& history() { return join_.history; }
  /// Returns the name and token of the launcher that hosts the store, or hosted the one last lost.
  const Greeting& store() const { return store_; }
  const StoreConnector& connector() const { return connector_; }
  /// Returns a line for the user on why the store has not been found yet.
  std::string awaited() const;

  /// Starts to look for the store. Later calls do nothing.
  void connect();
  /// Looks for a store again after a loss. If `may_host` is false, this launcher does not host one.
  void reconnect(bool may_host);
  /// Asks for the next broadcast, which goes to Handler::received.
  void await_broadcast();

  /// Call this when an attempt starts. It takes the job's id from `round`, and stops looking for
  /// another store at the endpoint, since the other launchers have evidently reached this one.
  void round_started(const Round& round);
  /// Sets the name, such as "machine 0 (node-a)", that error messages use for the store's host.
  void set_store_name(const std::string& name) { store_.name = name; }
  /// If this launcher hosts the store, checks that the rendezvous endpoint still leads to it, and
  /// gives the store up if not. Then calls `then`, unless the launcher has left in the meantime.
  void check_endpoint(std::function<void()> then);

  /// Closes the link, and reports the store as lost on a later turn of the event loop.
  void lose_link(const std::string& cause, bool silent);
  /// Closes the link, and calls Handler::store_lost at once.
  void lose_store(const Error& why, Loss how);

  /// Call this when the job's last attempt has been judged. A loss of the store is then ignored.
  void job_finished() { phase_ = Phase::finished; }
  /// Leaves the job, and tells the listener that the job cannot go on.
  void abort(const Error& error);
  /// Tells the coordinator that this launcher leaves the job, and then calls `done`. Session::leave
  /// explains the arguments.
  void leave(const Error& why, bool ends_job, std::function<void()> done);

 private:
  StoreMessage new_join() override;
  void found(const std::string& address, const Greeting& greeting) override;
  void store_died(const Error& death) override;
  void cannot_host(const Error& error) override { abort(error); }

  void await_admission();
  void remind_user(double delay);
  void handle_admission(std::string_view bytes);
  void adopt_job_id(const Round& round);
  void watch_endpoint();
  void give_up_store();
  void close_link();
  void send_leave(const Error& why, bool ends_job);
  void finish_leaving();

  asio::io_context& io_;
  Handler& handler_;
  Session::Listener& listener_;
  RankLease& lease_;
  const config::MachineOptions& machines_;
  const plan::ClusterSpec& cluster_;
  std::string token_;
  Join join_;
  /// The name of an abstract Unix socket that this launcher holds until it exits. If the store's
  /// host is on the same machine, the name shows it whether this launcher is alive.
  std::string liveness_name_ = "accel-launcher " + text::random_token();
  Fd liveness_socket_;

  Phase phase_ = Phase::idle;
  Resolver resolver_;
  StoreConnector connector_;
  std::optional<Link> link_;
  Greeting store_;
  std::int64_t next_broadcast_ = 0;
  /// Discards this launcher's log messages while it is in the job, if another launcher prints the
  /// same ones to the same console (plan::ClusterSpec::silent).
  std::optional<log::Override<log::Diversion>> muted_;

  /// The timer for whichever is pending: giving up on being admitted to the job, reporting a lost
  /// store to the Handler, or giving up on delivering the Leave message.
  Timer deadline_;
  Timer reminder_;
  Timer next_lookup_;
  bool sent_leave_ = false;
  std::function<void()> on_left_;
};

}  // namespace accel::rendezvous
