#pragma once

#include <optional>
#include <string>

#include "base/log.hpp"
#include "base/network.hpp"
#include "rendezvous/finder.hpp"
#include "rendezvous/inquiries.hpp"
#include "rendezvous/link.hpp"
#include "rendezvous/session.hpp"
#include "rendezvous/store_host.hpp"

namespace accel::rendezvous {

/// The session of one launcher among several. It finds the store, or hosts it, and from then on
/// follows the coordinator's broadcasts.
class SharedSession final : public Session {
 public:
  SharedSession(asio::io_context& io, Children& children, const plan::JobSpec& job,
                const host::Host& host, Listener& listener);

  void meet(int attempt) override;
  void announce(const Notice& notice) override;
  void share(const std::string& outcome) override { publish(outcome, Shared{}); }
  void conclude(const std::string& outcome) override { publish(outcome, Concluded{}); }
  void ask(const std::string& question, double patience, const OnAnswers& then) override;
  std::string awaited() const override;
  void leave(const Error& why, std::function<void()> done) override;

 private:
  enum class Phase { finding, meeting, running, between, breaking, over };

  void start_looking();
  void await_admission();
  text::Strings host_if_ours(const text::Strings& resolved);
  void open_store(const std::string& bound, const std::string& address);
  void watch_for_rival();
  void remind(double delay);

  void join(const std::string& address, const Greeting& greeting);
  void take_answer(std::string_view bytes);
  void post_ready();
  void follow_broadcasts();
  void take_broadcast(const Body& body);
  void take_place(std::string_view bytes);
  void publish(const std::string& outcome, const Body& kind);
  void take_outcomes(bool final);
  std::string outward_address(const Place& place) const;

  void lose_store(const std::string& cause);
  void break_with(const Error& error);
  void say_goodbye(const Error& why);
  void finish_leaving();

  asio::io_context& io_;
  Children& children_;
  Listener& listener_;
  host::Host host_;
  const config::Options& options_;
  plan::ClusterSpec cluster_;
  std::string token_ = text::random_token();
  Hello hello_;

  Phase phase_ = Phase::finding;
  int attempt_ = 0;
  int index_ = 0;
  double asked_at_ = 0;
  ReservedPort port_;
  int busy_rounds_ = 0;

  std::optional<StoreHost> store_;
  Resolver resolver_;
  Finder finder_;
  std::optional<Finder> rival_;
  std::optional<Link> link_;
  Inquiries inquiries_;
  std::string missing_;  ///< What the coordinator last said of the meeting.
  std::string store_name_;
  std::int64_t next_broadcast_ = 0;
  std::optional<Error> loss_;  ///< Of the store, between attempts, when it need not matter.
  std::optional<log::Override<log::Diversion>> muted_;

  Timer deadline_;
  Timer reminder_;
  bool said_goodbye_ = false;
  std::function<void()> on_left_;
};

}  // namespace accel::rendezvous
