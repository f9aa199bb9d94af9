#pragma once

#include <optional>
#include <string>

#include "base/log.hpp"
#include "base/network.hpp"
#include "rendezvous/client/inquiries.hpp"
#include "rendezvous/client/link.hpp"
#include "rendezvous/client/store_connector.hpp"
#include "rendezvous/session.hpp"

namespace accel::rendezvous {

/// The session of one launcher among several. It is admitted to the store, follows the
/// coordinator's broadcasts, and dials again if it loses the store while the job can go on.
class SharedSession final : public Session, private StoreConnector::Owner {
 public:
  SharedSession(asio::io_context& io, Children& children, const plan::JobSpec& job,
                const host::Host& host, Listener& listener, const std::string& job_id);
  SharedSession(const SharedSession&) = delete;
  SharedSession& operator=(const SharedSession&) = delete;
  ~SharedSession() override;

  void join() override;
  void offer(const std::string& fault) override;
  void announce(const Notice& notice) override;
  void share(const analysis::Outcome& outcome) override { publish(outcome, Shared{}); }
  void conclude(const analysis::Outcome& outcome) override;
  void ask_others(const protocol::Envelope& request, double timeout,
                  const protocol::OnMachineReplies& then) override;
  Standing standing() const override;
  void leave(const Error& why, bool ends_job, std::function<void()> done) override;

 private:
  enum class Phase { idle, finding, admitted, finished, over };
  /// How the store was lost.
  enum class Loss {
    closed,     ///< The connection was closed or reset.
    silent,     ///< The job may go on at any moment.
    host_left,  ///< Its host said goodbye.
  };

  /// This launcher's part in an attempt, until the verdict.
  struct Part {
    Place place;
    std::optional<analysis::Outcome> outcome;
    /// Set once the store is lost. It then judges the attempt by itself.
    std::optional<AttemptContext> orphaned;
  };

  // shared_session.cpp: the tie to the store.
  void start_looking();
  void await_admission();
  void remind(double delay);
  Message introduction() override;
  void found(const std::string& address, const Greeting& greeting) override;
  void take_answer(std::string_view bytes);
  void watch_meeting_place();
  void give_way();
  void store_died(const Error& death) override;
  void cannot_host(const Error& error) override { break_with(error); }
  void lose_link(const std::string& cause, bool silent);
  void drop_link();
  void lose_store(const Error& loss, Loss how);
  void kill_ranks_in(double seconds);
  void ranks_ended();
  void break_with(const Error& error);
  void say_goodbye(const Error& why, bool ends_job = false);
  void finish_leaving();

  // shared_session_attempts.cpp: what is said through it.
  void post_offer();
  void follow_broadcasts();
  void take(const End& end);
  void take(const Waiting& waiting);
  void take(const Change& change);
  void take(const Met& met);
  void take(const Notice& notice);
  void take(const Question& question);
  void take(const Shared& shared);
  void take(const Concluded& concluded);
  void take(const Judged& judged);
  void take(const auto& /*other*/) { follow_broadcasts(); }
  void take_place(Place place);
  void publish(const analysis::Outcome& outcome, const Body& kind);
  void judge_for_all(const std::optional<AttemptContext>& circumstances);
  void take_verdict(const protocol::Report& report);
  void judge_alone();
  /// Whether it has a part in the attempt that its store knows of.
  bool takes_part() const { return phase_ == Phase::admitted && part_ && !part_->orphaned; }

  asio::io_context& io_;
  Listener& listener_;
  const config::Options& options_;
  const plan::ClusterSpec& cluster_;
  std::string token_;
  Hello hello_;
  std::string process_ = "accel-launcher " + text::random_token();  ///< As in Heartbeat.
  Fd process_socket_;

  Phase phase_ = Phase::idle;
  Round round_;
  std::optional<Part> part_;
  std::optional<std::string> offer_;
  /// The report that this launcher has made for all. The copy in the store may lack some ranks.
  std::optional<protocol::Report> own_report_;
  bool leads_ = false;
  bool ranks_run_ = false;
  double lease_end_ = 0;  ///< That of the last link.
  double asked_at_ = 0;
  ReservedPort port_;

  Resolver resolver_;
  StoreConnector connector_;
  std::optional<Link> link_;
  Inquiries inquiries_;
  std::string missing_;  ///< What the coordinator last said of the meeting.
  Greeting store_;
  std::int64_t next_broadcast_ = 0;
  std::optional<log::Override<log::Diversion>> muted_;

  Timer deadline_;
  Timer reminder_;
  Timer next_turn_;
  Timer next_lookup_;
  Timer lease_;  ///< Runs while there are ranks of which no coordinator knows.
  bool said_goodbye_ = false;
  std::function<void()> on_left_;
};

}  // namespace accel::rendezvous
