#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rendezvous/messages.hpp"

namespace accel::rendezvous {

/// Decides who is admitted, when an attempt starts and ends, and who is lost. It is given messages
/// and the passing of time, and does nothing but name the keys to set.
class Coordinator {
 public:
  using Put = std::function<void(const std::string& key, const Body& body)>;

  /// `own` is what the launcher that hosts the store will say, whose token is `token`.
  Coordinator(Hello own, std::string token, double heartbeat_timeout, Put put);

  void receive(const Message& message);
  void pass(double seconds);

  /// Whether nobody needs the store any more.
  bool deserted() const;

 private:
  enum class Phase { meeting, running, between, over };

  struct Launcher {
    Hello hello;
    std::optional<int> index;
    double heard = 0;
    std::optional<Ready> ready;
    Idleness idleness = Idleness::moving;
    bool shared = false;
    bool concluded = false;
    bool gone = false;
  };

  void admit(const std::string& token, const Hello& hello);
  std::optional<std::string> objection(const Hello& hello) const;
  bool expects_stragglers() const;
  void refuse(const std::string& token, const std::string& why);
  void hear(Launcher& launcher, const Ready& ready);
  void hear(Launcher& launcher, const Notice& notice);
  void hear(Launcher& launcher, const Concluded& concluded);
  void hear(Launcher& launcher, const Shared& shared);
  void hear(Launcher& launcher, const Question& question);
  void hear(Launcher& launcher, const End& end);
  void hear(Launcher& launcher, const Vanished& vanished);
  void hear(Launcher& /*launcher*/, const auto& /*other*/) {}

  /// Returns its name.
  std::string dismiss(Launcher& launcher);
  void number_launchers();
  void start_attempt();
  void compare_idleness();
  void find_lost();
  void report_waiting();
  std::string who_is_missing() const;
  void fail(int code, const std::string& why);
  void publish(const Body& body);

  Hello own_;
  std::string token_;
  double heartbeat_timeout_;
  Put put_;

  Phase phase_ = Phase::meeting;
  double now_ = 0;
  std::map<std::string, Launcher> launchers_;
  std::vector<std::string> order_;     ///< Tokens by arrival and, once all have met, by number.
  std::map<int, std::string> claims_;  ///< The host that claimed each number.
  std::vector<std::string> held_;      ///< Came between attempts, perhaps for the port's next job.
  bool numbered_ = false;
  int present_ = 0;  ///< Launchers that are not gone.
  int ready_ = 0;
  int concluded_ = 0;
  Idleness idleness_ = Idleness::moving;  ///< The least of those that still have ranks.
  std::int64_t broadcasts_ = 0;

  /// What ended the job or, between attempts, would end it if another were asked for.
  std::optional<End> end_;
  double ended_at_ = 0;
  double meeting_since_ = 0;
  std::optional<double> deadline_;
  std::string last_report_;
  double reported_at_ = 0;
};

}  // namespace accel::rendezvous
