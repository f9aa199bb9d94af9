// Runs the real coordinator among simulated launchers, and checks that two attempts never overlap.
//
// Launchers arrive, die, lag and are cut off. Meanwhile connections are reset, the store dies, and
// the store's host is restarted or replaced.
#include <deque>
#include <list>
#include <random>
#include <set>

#include "rendezvous/coordinator/coordinator.hpp"
#include "rendezvous/store/keys.hpp"
#include "support/catch.hpp"

namespace accel::rendezvous {
namespace {

constexpr double kTick = 0.25;
constexpr double kTimeout = 30;
constexpr double kBeat = kTimeout / 16;
constexpr double kUsualStop = 5;
constexpr double kLongestSave = 2 * kTimeout;
constexpr int kRanksEach = 2;

/// Does what SharedSession and JobState do, on the simulation's clock.
struct Machine {
  Join join;
  std::string token;  ///< Empty while the machine has no link.
  std::string store;
  bool admitted = false;
  std::size_t next_broadcast = 0;
  Round round;
  std::optional<Assignment> assignment;  ///< Set while the machine's ranks run.
  std::string world;                     ///< Names the store and the attempt of those ranks.
  double lease_end = -1;  ///< When the ranks are killed; -1 while a coordinator knows of them.
  bool lost_store = false;
  bool concluded = false;
  bool offered = false;
  double stops_at = -1;
  double ready_at = 0;
  double beat_at = 0;
  double contact_at = 0;
  double cut_until = 0;
  double sick_until = 0;
  bool said_sick = false;
  std::deque<std::pair<double, StoreMessage>> outbox;
};

/// What may happen at the moment at which a machine is cut off.
enum class Upset { reset, store_death, host_restart, host_move };
const std::vector kAllUpsets{Upset::reset, Upset::store_death, Upset::host_restart,
                             Upset::host_move};

class Simulation {
 public:
  Simulation(unsigned seed, int min_machines, int max_machines, std::vector<Upset> upsets)
      : dice_(seed),
        min_machines_(min_machines),
        max_machines_(max_machines),
        upsets_(std::move(upsets)) {
    for (int count = min_machines + pick(max_machines - min_machines + 3); count > 0; --count)
      arrive();
  }

  /// Runs the simulation. If `calm` is true, nothing goes wrong in that time.
  void run(double seconds, bool calm) {
    for (const double end = now_ + seconds; now_ < end; now_ += kTick) {
      if (!calm && chance(0.03)) mishap();
      if (!coordinator_) host_store(machines_.back());
      for (Machine& machine : machines_) step(machine);
      coordinator_->advance(kTick);
      record_attempt(coordinator_->unfinished());
      check_worlds();
    }
  }

  /// True if, without further mishaps, the job comes to run on as many machines as it can.
  bool runs_in_full() {
    while (std::ssize(machines_) < min_machines_) arrive();
    run(2 * kTimeout, /*calm=*/true);
    for (int round = 0; round < 10; ++round) {
      run(kTimeout, /*calm=*/true);
      const auto running = std::ranges::count_if(machines_, [](const Machine& machine) {
        return machine.assignment && machine.stops_at < 0;
      });
      if (running == std::min<std::ptrdiff_t>(max_machines_, std::ssize(machines_))) return true;
    }
    return false;
  }

  int attempts() const { return last_attempt_ + 1; }

  std::size_t broadcasts() const { return all_broadcasts_; }

 private:
  bool chance(double share) { return std::bernoulli_distribution(share)(dice_); }
  int pick(int count) { return std::uniform_int_distribution(0, count - 1)(dice_); }
  double up_to(double limit) { return std::uniform_real_distribution(0.0, limit)(dice_); }

  void arrive() {
    Machine& machine = machines_.emplace_back();
    machine.join = {.host_name = "h" + std::to_string(serial_++),
                    .max_launchers = max_machines_,
                    .min_machines = min_machines_,
                    .last_call = 10,
                    .max_restarts = 1 << 20,
                    .c10d = true,
                    .local_ranks = kRanksEach};
    machine.ready_at = now_ + up_to(10);
  }

  void mishap() {
    if (!coordinator_) return;
    const int kind = pick(8);
    const int count = 1 + (chance(0.3) ? pick(max_machines_ / 2 + 1) : 0);
    if (kind == 0) {
      for (int each = 0; each < count; ++each) arrive();
      return;
    }
    if (kind == 6) return replace_host();
    auto victim = std::next(machines_.begin(), pick(static_cast<int>(machines_.size())));
    const double until = now_ + up_to(2 * kTimeout);
    const Upset upset = upsets_[pick(static_cast<int>(upsets_.size()))];
    for (int each = 0; each < count && victim != machines_.end(); ++each) {
      const auto machine = victim++;
      if (kind == 1 && machine->assignment) post(*machine, Notice{Notice::Kind::failed});
      if (kind == 1 && machine->assignment) stop(*machine);
      if (&*machine == host_) continue;
      if (kind == 2 || (kind == 7 && chance(0.8))) machine->cut_until = until;
      if (kind == 7 && upset == Upset::reset) reset_connection(*machine);
      if (kind == 3) machine->sick_until = until;
      if (kind == 4 && machine->admitted)
        coordinator_->receive({Disconnected{.ranks_ended = chance(0.5)}, machine->token});
      if (kind == 4 || kind == 5) machines_.erase(machine);
    }
    if (kind != 7) return;
    if (upset == Upset::store_death) host_store(*host_);
    if (upset == Upset::host_restart) restart_host();
    if (upset == Upset::host_move) move_host();
  }

  /// Resets the machine's connection. Either end may fail to notice that.
  void reset_connection(Machine& machine) {
    if (!machine.admitted || machine.store != store_) return;
    if (chance(0.8)) coordinator_->receive({Disconnected{}, machine.token});
    if (chance(0.8)) lose_store(machine, /*silent=*/false);
  }

  void kill_host() {
    machines_.remove_if([this](const Machine& machine) { return &machine == host_; });
  }

  void restart_host() {
    kill_host();
    arrive();
    host_store(machines_.back());
  }

  /// The endpoint passes to a machine of the job, which has no attempt file.
  void move_host() {
    const auto heir = std::ranges::find_if(machines_, [this](const Machine& machine) {
      return &machine != host_ && machine.assignment && !machine.lost_store &&
             machine.store == store_ && now_ >= machine.cut_until &&
             machine.next_broadcast == broadcasts_.size();
    });
    if (heir == machines_.end()) return;
    kill_host();
    attempt_file_.reset();
    host_store(*heir);
  }

  /// Replaces the host by a new machine, which can learn of the job only from other launchers.
  void replace_host() {
    const auto is_away = [this](const Machine& machine) { return now_ < machine.cut_until; };
    if (std::ranges::any_of(machines_, is_away)) return;
    attempt_file_.reset();
    restart_host();
  }

  void record_attempt(const std::optional<Round>& round) {
    attempt_file_ = round ? std::optional(AttemptFile::Entry{*round}) : std::nullopt;
  }

  void host_store(Machine& host) {
    if (!host.token.empty()) lose_store(host, /*silent=*/false);
    keys_.clear();
    broadcasts_.clear();
    host_ = &host;
    host.join.history.ranks_run = host.assignment.has_value();
    host_->token = store_ = "t" + std::to_string(serial_++);
    coordinator_.emplace(
        host_->join, store_, kTimeout,
        [this](const std::string& key, const StoreBody& body) {
          if (const auto* started = std::get_if<RoundStarted>(&body))
            record_attempt(started->round);
          if (!key.starts_with("accel/broadcast/")) return void(keys_[key] = body);
          broadcasts_.push_back(body);
          ++all_broadcasts_;
        },
        [](const std::string&) { return false; }, attempt_file_);
    host_->store = store_;
  }

  void post(Machine& machine, const StoreBody& body) {
    machine.outbox.push_back({now_ + (chance(0.1) ? up_to(1) : 0), {body, machine.token}});
  }

  void stop(Machine& machine) {
    if (machine.assignment && machine.stops_at < 0)
      machine.stops_at =
          now_ + up_to(chance(0.1) && max_machines_ < 100 ? kLongestSave : kUsualStop);
  }

  void lose_store(Machine& machine, bool silent) {
    History& history = machine.join.history;
    if (machine.round.attempt >= 0 && machine.round.id != history.round.id)
      history = {.round = machine.round};
    if (machine.admitted)
      machine.lease_end = silent ? now_ : machine.contact_at + kTimeout * protocol::kLeaseShare;
    history.store = machine.store;
    machine.join.former_token = std::exchange(machine.token, "");
    machine.admitted = machine.concluded = machine.offered = false;
    machine.outbox.clear();
    machine.lost_store = machine.assignment.has_value();
    stop(machine);
  }

  void step(Machine& machine) {
    const bool cut = now_ < machine.cut_until;
    if (machine.admitted && now_ - machine.contact_at >= kTimeout * protocol::kLeaseShare)
      lose_store(machine, /*silent=*/true);
    if (!cut && !machine.token.empty() && machine.store != store_)
      lose_store(machine, /*silent=*/false);
    if (machine.assignment && machine.lease_end >= 0 && now_ >= machine.lease_end)
      machine.stops_at = now_;
    if (machine.assignment && machine.stops_at >= 0 && now_ >= machine.stops_at) {
      machine.assignment.reset();
      machine.stops_at = -1;
      machine.concluded = !std::exchange(machine.lost_store, false);
      if (machine.concluded) post(machine, Concluded{});
    }
    if (cut) return;

    if (machine.token.empty()) {
      machine.token = "t" + std::to_string(serial_++);
      machine.store = store_;
      machine.join.history.ranks_run = machine.assignment.has_value();
      coordinator_->receive({machine.join, machine.token});
    }
    if (const auto found = keys_.find(key::admission(machine.token)); found != keys_.end())
      handle_admission(machine, std::get<Admission>(found->second));
    while (machine.admitted && machine.next_broadcast < broadcasts_.size())
      handle(machine, StoreBody(broadcasts_[machine.next_broadcast++]));
    if (machine.admitted) send_messages(machine);
    for (; !machine.outbox.empty() && machine.outbox.front().first <= now_;
         machine.outbox.pop_front()) {
      coordinator_->receive(machine.outbox.front().second);
      machine.contact_at = now_;
    }
  }

  void handle_admission(Machine& machine, const Admission& admission) {
    REQUIRE(admission.refusal.empty());
    if (admission.dropped) return lose_store(machine, /*silent=*/true);
    if (std::exchange(machine.admitted, true)) return;
    machine.round = admission.round;
    if (machine.round.id != machine.join.history.round.id) {
      machine.lease_end = now_;
    } else if (now_ < machine.lease_end) {
      machine.lease_end = -1;
    }
    machine.next_broadcast = admission.next_broadcast;
    machine.beat_at = machine.contact_at = now_;
  }

  void send_messages(Machine& machine) {
    if (now_ >= machine.beat_at) {
      machine.beat_at = now_ + kBeat;
      post(machine, KeepAlive{});
    }
    if (machine.assignment || machine.concluded || now_ < machine.ready_at) return;
    const bool sick = now_ < machine.sick_until;
    if (machine.offered && (sick || !machine.said_sick)) return;
    machine.offered = true;
    machine.said_sick = sick;
    post(machine, Offer{1, 1e9, machine.round.verdicts, sick ? "sick" : ""});
  }

  void handle(Machine& machine, const StoreBody& body) {
    REQUIRE_FALSE(std::holds_alternative<JobAborted>(body));
    REQUIRE_FALSE(std::holds_alternative<StoreClosing>(body));
    if (std::holds_alternative<Notice>(body) && !machine.lost_store) stop(machine);
    if (std::holds_alternative<AllConcluded>(body) && &machine == host_)
      post(machine, Judged{true, {.goes_on = true}, pick(3) - 1});
    if (std::holds_alternative<Judged>(body)) {
      if (machine.assignment && !machine.lost_store) return lose_store(machine, /*silent=*/true);
      ++machine.round.verdicts;
      machine.concluded = machine.offered = false;
      machine.ready_at = std::max(machine.ready_at, now_ + up_to(1));
    }
    if (const auto* started = std::get_if<RoundStarted>(&body)) {
      machine.round = started->round;
      const auto found = keys_.find(key::assignment(machine.token));
      if (found != keys_.end() &&
          std::get<Assignment>(found->second).attempt == started->round.attempt)
        start(machine, std::get<Assignment>(found->second));
    }
  }

  void start(Machine& machine, const Assignment& assignment) {
    REQUIRE_FALSE(machine.assignment);
    REQUIRE(assignment.machines >= min_machines_);
    REQUIRE(assignment.machines <= max_machines_);
    machine.assignment = assignment;
    machine.world = machine.store + "/" + std::to_string(assignment.attempt);
    machine.lease_end = -1;
    machine.join.history = {.round = machine.round, .index = assignment.index};
    last_attempt_ = std::max(last_attempt_, assignment.attempt);
  }

  /// No rank of one attempt may run, or even save, beside a rank of another.
  void check_worlds() {
    const Machine* first = nullptr;
    std::set<int> ranks;
    for (const Machine& machine : machines_) {
      if (!machine.assignment) continue;
      if (!first) first = &machine;
      if (machine.world != first->world) FAIL("two worlds run at " << now_ << " s");
      if (!ranks.insert(machine.assignment->first_rank).second) FAIL("a rank is given twice");
    }
  }

  std::mt19937 dice_;
  int min_machines_;
  int max_machines_;
  std::vector<Upset> upsets_;
  double now_ = 0;
  int serial_ = 0;
  int last_attempt_ = -1;
  std::list<Machine> machines_;
  Machine* host_ = nullptr;
  std::string store_;
  std::optional<Coordinator> coordinator_;
  std::optional<AttemptFile::Entry> attempt_file_;
  std::map<std::string, StoreBody> keys_;
  std::vector<StoreBody> broadcasts_;
  std::size_t all_broadcasts_ = 0;
};

void simulate(unsigned seeds, const std::vector<Upset>& upsets) {
  unsigned attempts = 0;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    CAPTURE(seed);
    const int max_machines = 1 + static_cast<int>(seed % 12);
    Simulation simulation(seed, 1 + static_cast<int>(seed / 12) % max_machines, max_machines,
                          upsets);
    simulation.run(600, /*calm=*/false);
    REQUIRE(simulation.runs_in_full());
    attempts += simulation.attempts();
  }
  CHECK(attempts > 3 * seeds);
}

TEST_CASE("no two worlds when connections are reset", "[simulation]") {
  simulate(150, {Upset::reset});
}

TEST_CASE("no two worlds when the store dies", "[simulation]") {
  simulate(150, {Upset::store_death});
}

TEST_CASE("no two worlds when the store's host is restarted", "[simulation]") {
  simulate(150, {Upset::host_restart});
}

TEST_CASE("no two worlds, no rank twice, and no job stuck, whatever happens", "[simulation]") {
  simulate(300, kAllUpsets);
}

TEST_CASE("the same for 4,096 machines, whose broadcasts follow the time and not their number",
          "[simulation]") {
  Simulation simulation(1, 1024, 4096, kAllUpsets);
  simulation.run(150, /*calm=*/false);
  REQUIRE(simulation.runs_in_full());
  CHECK(simulation.attempts() > 1);
  CHECK(simulation.broadcasts() < 1000);
}

}  // namespace
}  // namespace accel::rendezvous
