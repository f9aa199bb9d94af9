// The Session of a launcher in a job that has several launchers.
#pragma once

#include <optional>
#include <string>

#include "base/network.hpp"
#include "rendezvous/client/peer_requests.hpp"
#include "rendezvous/client/rank_lease.hpp"
#include "rendezvous/client/store_connection.hpp"
#include "rendezvous/session.hpp"

namespace accel::rendezvous {

/// Takes part in the job's attempts, from the offer to the verdict, by following the coordinator's
/// broadcasts. If the store is lost, it decides whether the job can go on through another store.
class SharedSession final : public Session, private StoreConnection::Handler {
 public:
  SharedSession(asio::io_context& io, Children& children, const plan::JobSpec& job,
                const host::Host& host, Listener& listener, const std::string& job_id);

  void join() override;
  void offer(const std::string& fault) override;
  void announce(const Notice& notice) override;
  void share(const analysis::Outcome& outcome) override { publish(outcome, OutcomeShared{}); }
  void conclude(const analysis::Outcome& outcome) override;
  void ask_others(const protocol::Envelope& request, double timeout,
                  const protocol::OnMachineReplies& then) override;
  Standing standing() const override;
  void leave(const Error& why, bool ends_job, std::function<void()> done) override;

 private:
  using Phase = StoreConnection::Phase;
  using Loss = StoreConnection::Loss;

  /// This launcher's part in one attempt, from the Assignment to the verdict.
  struct Part {
    Assignment assignment;
    std::optional<analysis::Outcome> outcome;  ///< Set once the ranks have ended.
    /// Set if the store was lost during the attempt. No verdict will come from that store, so this
    /// launcher judges the attempt by itself, in this context.
    std::optional<analysis::AttemptContext> judged_alone;
  };

  void admitted(const Round& round) override;
  void received(const StoreBody& broadcast) override;
  void store_lost(const Error& why, Loss how) override;
  bool job_has_begun() const override { return round_.attempt >= 0; }

  // The listener may leave the job when it is called. So each handler that wants further broadcasts
  // asks for the next one before it calls the listener.
  void handle(const JobAborted& aborted);
  void handle(const StoreClosing& closing);
  void handle(const Waiting& waiting);
  void handle(const MembershipChange& change);
  void handle(const RoundStarted& started);
  void handle(const Notice& notice);
  void handle(const PeerRequest& request);
  void handle(const AllShared& /*shared*/) { judge_for_all(std::nullopt); }
  void handle(const AllConcluded& concluded) { judge_for_all(concluded.context); }
  void handle(const Judged& judged);
  void handle(const auto& /*other*/) { connection_.await_broadcast(); }

  void post_offer();
  void take_part(const Assignment& assignment);
  /// Stores the outcome, and then tells the coordinator so with `message`.
  void publish(const analysis::Outcome& outcome, const StoreBody& message);
  /// On the store's host, reads all outcomes and stores a verdict. With a `context` that is the
  /// attempt's Report, and without one it is a HangWarning.
  void judge_for_all(const std::optional<analysis::AttemptContext>& context);
  void accept_verdict(const protocol::Report& report);
  void judge_alone();
  /// Updates the History that this launcher will give to the next store.
  void remember_lost_store(Loss how);

  std::optional<Link>& link() { return connection_.link(); }
  bool hosts_store() const { return connection_.connector().hosts(); }
  bool is_admitted() const { return connection_.phase() == Phase::admitted; }
  /// True if this launcher has a part in the attempt that the current store knows of.
  bool takes_part() const { return is_admitted() && part_ && !part_->judged_alone; }

  Listener& listener_;
  const plan::ClusterSpec& cluster_;
  double join_timeout_;
  ReservedPort port_;  ///< The port of the latest Offer.
  RankLease lease_;
  StoreConnection connection_;
  PeerRequests peer_requests_;
  Timer next_turn_;

  Round round_;
  std::optional<Part> part_;
  std::optional<std::string> offer_;  ///< The `fault` of the offer that stands, if one does.
  /// The report that this launcher has made for all. The copy in the store may lack some ranks.
  std::optional<protocol::Report> own_report_;
  bool leads_ = false;        ///< See Standing::leads.
  double waiting_since_ = 0;  ///< The time from which --rdzv_timeout counts.
  std::string missing_;       ///< The text of the latest Waiting message.
};

}  // namespace accel::rendezvous
