#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "rendezvous/coordinator/fence.hpp"
#include "rendezvous/coordinator/quorum.hpp"
#include "rendezvous/coordinator/round_state.hpp"
#include "rendezvous/messages.hpp"
#include "rendezvous/store/attempt_file.hpp"

namespace accel::rendezvous {

/// Decides who is admitted, when an attempt starts and ends, and who is lost. It is given messages
/// and the passing of time, and does nothing but name the keys to set.
class Coordinator {
 public:
  using Put = std::function<void(const std::string& key, const Body& body)>;
  /// Whether a launcher's connection is known to have closed.
  using HasClosed = std::function<bool(const std::string& token)>;

  /// `own` is what the launcher that hosts the store will say, whose token is `token`.
  /// `earlier` is the attempt that the last store on this machine left unfinished, if any.
  Coordinator(Hello own, std::string token, double heartbeat_timeout, Put put, HasClosed has_closed,
              const std::optional<AttemptFile::Entry>& earlier = {});

  void receive(const Message& message);
  void pass(double seconds);

  /// Whether nobody needs the store any more.
  bool deserted() const;
  /// The attempt of which ranks may still be running, in a job that may go on.
  std::optional<Round> unfinished() const;
  /// Whether a machine with ranks is out of contact, or has been silent for suspiciously long.
  bool misses_machines() const;
  /// The keys that no launcher will read again. Each is returned once.
  text::Strings take_obsolete_keys();

 private:
  enum class Phase { meeting, running, judging, over };
  using State = Candidate::State;

  struct Launcher {
    std::string token;
    Hello hello;
    double heard = 0;
    State state = State::arriving;
    int port = 0;
    std::string fault;  ///< Why it is unfit.
    int seat = 0;
    std::optional<int> seated_in;  ///< The attempt in which it had that seat.
    int strikes = 0;               ///< Its latest attempts in a row of which it was the cause.
    bool known_as_spare = false;
    std::optional<RankGroup> ranks;   ///< Set until it has said that its ranks have ended.
    std::int64_t next_broadcast = 0;  ///< It has read all broadcasts before this one.
    /// Another that claims its machine rank, and takes over unless this one proves to be alive.
    std::optional<Message> challenger;
  };

  // coordinator_admission.cpp: who is here.
  void admit(const std::string& token, const Hello& hello);
  void enrol(const std::string& token, const Hello& hello);
  void take_history(Launcher& launcher);
  void carry_job_on(Launcher& survivor);
  bool is_foreign_spare(const Hello& hello) const;
  void object(const std::string& token, const Hello& hello, const std::string& why);
  void take_refusal(const std::string& token, const Hello& hello);
  void refute_challenger(Launcher& launcher);
  void refuse(const std::string& token, const std::string& why);
  bool expects_stragglers() const;
  void hear(Launcher& launcher, const End& end);
  void hear(Launcher& launcher, const Vanished& vanished);
  void find_lost();
  /// Takes them out of the job, and ends that unless it can do without them.
  void dismiss(const std::vector<Launcher*>& gone, const End& why, bool bearable);
  bool may_leave() const;

  // coordinator_meeting.cpp: from one attempt to the next.
  void hear(Launcher& launcher, const Ready& ready);
  void set_state(Launcher& launcher, State state);
  void try_to_start();
  void start_attempt(const std::vector<Launcher*>& members);
  void retire_attempt_keys();
  void back_off_unless_grown(int launchers);
  void describe_membership(const std::vector<Launcher*>& members);
  void wait_for_more();
  std::string who_is_missing() const;

  // coordinator.cpp: during an attempt.
  void hear(Launcher& launcher, const Heartbeat& beat);
  void hear(Launcher& launcher, const Notice& notice);
  void hear(Launcher& launcher, const Question& question);
  void hear(Launcher& launcher, const Shared& shared);
  void hear(Launcher& launcher, const Concluded& concluded);
  void hear(Launcher& launcher, const Judged& judged);
  void hear(Launcher& /*launcher*/, const auto& /*other*/) {}
  void tell_all(const Notice& notice);
  void review_attempt();
  void take_in_arrivals();

  /// Whether it has a seat in the attempt that runs or, while machines meet, in the last.
  bool is_seated(const Launcher& launcher) const { return launcher.seated_in == round_.attempt; }
  bool is_running(const Launcher& launcher) const {
    return phase_ == Phase::running && is_seated(launcher);
  }
  bool has_begun() const { return round_.attempt >= 0; }
  std::string name(const Launcher& launcher) const;
  void fail(int code, const std::string& why);
  void publish_changes();
  void publish(const Body& body);

  Hello own_;
  std::string token_;
  double heartbeat_timeout_;
  Put put_;
  HasClosed has_closed_;

  Phase phase_ = Phase::meeting;
  double now_ = 0;
  std::int64_t broadcasts_ = 0;
  /// Keys, each with the broadcast after which a launcher no longer needs it. Oldest first.
  std::deque<std::pair<std::int64_t, std::string>> expiring_keys_;
  text::Strings changes_;  ///< Since the last tick, so that many make one broadcast.
  double ended_at_ = 0;
  bool failed_ = false;
  bool refused_ = false;      ///< Whether that was because a launcher would not start.
  std::optional<End> fatal_;  ///< What ends the job if another attempt is asked for.

  std::list<Launcher> launchers_;  ///< Those present, by arrival.
  std::map<std::string, std::list<Launcher>::iterator> by_token_;
  std::map<int, Launcher*> claims_;  ///< By machine rank, where users number the machines.
  int admitted_ = 0;
  int refusals_ = 0;
  int challenged_ = 0;
  int ready_ = 0;
  int expected_ = 0;

  Round round_;
  bool has_started_one_ = false;  ///< Unlike a coordinator that has only taken the job over.
  std::optional<Round> earlier_;  ///< What the last store on this machine left unfinished.
  Fence fence_;
  double regroup_pause_ = 0;  ///< Grows with each regroup that brought no machine in.
  double regroup_at_ = 0;     ///< No arrival interrupts the job before this time.
  RoundState round_state_;
  AttemptContext circumstances_;
  text::Strings lost_;    ///< Since the last attempt began.
  text::Strings missed_;  ///< Those of them whose ranks still ran.

  Moment moment_;
  double meeting_since_ = 0;
  std::optional<double> deadline_;
  std::string last_report_;
  double reported_at_ = 0;
};

}  // namespace accel::rendezvous
