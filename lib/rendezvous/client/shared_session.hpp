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

/// Follows the coordinator's broadcasts to learn when this machine's ranks start, and how each
/// attempt to run them ended. If the c10d store that carries those messages is lost, it decides
/// whether the job can go on through another store.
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
  /// Writes `outcome`, which says how this machine's ranks fared, to the store, and then sends the
  /// coordinator `message` to say that it is there.
  void publish(const analysis::Outcome& outcome, const StoreBody& message);
  /// If this launcher hosts the store, reads every launcher's Outcome and writes its verdict for
  /// all to read. With a `context` that is the ended attempt's Report, and without one a
  /// HangWarning.
  void judge_for_all(const std::optional<analysis::AttemptContext>& context);
  void accept_verdict(const protocol::Report& report);
  void judge_alone();
  /// Records the job's latest attempt and restart count in this launcher's Join message, so that
  /// the coordinator of a replacement store can continue the job from there.
  void remember_lost_store(Loss how);

  std::optional<Link>& link() { return connection_.link(); }
  bool hosts_store() const { return connection_.connector().hosts(); }
  bool is_admitted() const { return connection_.phase() == Phase::admitted; }
  /// True if this launcher was given ranks in the current attempt, and has not lost the store
  /// since.
  bool takes_part() const { return is_admitted() && part_ && !part_->judged_alone; }

  Listener& listener_;
  const plan::ClusterSpec& cluster_;
  double join_timeout_;
  ReservedPort port_;  ///< Reserved for the ranks' TCPStore, in case this machine gets rank 0.
  RankLease lease_;
  StoreConnection connection_;
  PeerRequests peer_requests_;
  Timer next_turn_;

  Round round_;
  std::optional<Part> part_;
  /// Set while this launcher's offer to run the next attempt stands. It holds the reason why the
  /// machine failed its health check, or an empty string if the machine is ready.
  std::optional<std::string> offer_;
  /// The attempt's Report, if this launcher wrote it for all launchers. It is kept because the copy
  /// in the store may have been shortened by leaving out ranks.
  std::optional<protocol::Report> own_report_;
  /// True if this is the one launcher that acts for the whole job, as by running --on_failure.
  bool leads_ = false;
  double waiting_since_ = 0;  ///< The time from which --rdzv_timeout counts.
  std::string missing_;       ///< The coordinator's latest line on which machines it awaits.
};

}  // namespace accel::rendezvous
