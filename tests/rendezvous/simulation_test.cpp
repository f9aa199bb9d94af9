// The real coordinator, among models of launchers that come, die, lag and are cut off, while
// connections are reset, the store dies, and its host is restarted or replaced.
#include <deque>
#include <list>
#include <random>
#include <set>

#include "rendezvous/client/link.hpp"
#include "rendezvous/coordinator/coordinator.hpp"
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
  Hello hello;
  std::string token;  ///< Empty while it has no link.
  std::string store;
  bool admitted = false;
  std::size_t next_broadcast = 0;
  Round round;
  std::optional<Place> place;  ///< While its ranks run.
  std::string world;           ///< The store and the attempt of those ranks.
  double lease_end = -1;       ///< When they are killed, while no coordinator knows of them.
  bool orphaned = false;
  bool concluded = false;
  bool offered = false;
  double stops_at = -1;
  double ready_at = 0;
  double beat_at = 0;
  double heard_at = 0;
  double cut_until = 0;
  double sick_until = 0;
  bool said_sick = false;
  std::deque<std::pair<double, Message>> outbox;
};

/// What may happen at the moment at which a machine is cut off.
enum class Upset { reset, store_death, host_restart, host_move };
const std::vector kAllUpsets{Upset::reset, Upset::store_death, Upset::host_restart,
                             Upset::host_move};

class Simulation {
 public:
  Simulation(unsigned seed, int least, int most, std::vector<Upset> upsets)
      : dice_(seed), least_(least), most_(most), upsets_(std::move(upsets)) {
    for (int count = least + pick(most - least + 3); count > 0; --count) arrive();
  }

  /// `calm` is without mishaps.
  void run(double seconds, bool calm) {
    for (const double end = now_ + seconds; now_ < end; now_ += kTick) {
      if (!calm && chance(0.03)) mishap();
      if (!coordinator_) host_store(machines_.back());
      for (Machine& machine : machines_) step(machine);
      coordinator_->pass(kTick);
      record_attempt(coordinator_->unfinished());
      check_worlds();
    }
  }

  /// Whether, without further mishaps, every machine that can have a seat comes to run.
  bool runs_in_full() {
    while (std::ssize(machines_) < least_) arrive();
    run(2 * kTimeout, /*calm=*/true);
    for (int round = 0; round < 10; ++round) {
      run(kTimeout, /*calm=*/true);
      const auto running = std::ranges::count_if(
          machines_, [](const Machine& machine) { return machine.place && machine.stops_at < 0; });
      if (running == std::min<std::ptrdiff_t>(most_, std::ssize(machines_))) return true;
    }
    return false;
  }

  int attempts() const { return last_attempt_ + 1; }

  std::size_t broadcasts() const { return all_broadcasts_; }

 private:
  bool chance(double share) { return std::bernoulli_distribution(share)(dice_); }
  int pick(int count) { return std::uniform_int_distribution(0, count - 1)(dice_); }
  double up_to(double most) { return std::uniform_real_distribution(0.0, most)(dice_); }

  void arrive() {
    Machine& machine = machines_.emplace_back();
    machine.hello = {.host_name = "h" + std::to_string(serial_++),
                     .launchers = most_,
                     .min_machines = least_,
                     .last_call = 10,
                     .max_restarts = 1 << 20,
                     .on_arrival = true,
                     .local_ranks = kRanksEach};
    machine.ready_at = now_ + up_to(10);
  }

  void mishap() {
    if (!coordinator_) return;
    const int kind = pick(8);
    const int count = 1 + (chance(0.3) ? pick(most_ / 2 + 1) : 0);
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
      if (kind == 1 && machine->place) post(*machine, Notice{Notice::Kind::failed});
      if (kind == 1 && machine->place) stop(*machine);
      if (&*machine == host_) continue;
      if (kind == 2 || (kind == 7 && chance(0.8))) machine->cut_until = until;
      if (kind == 7 && upset == Upset::reset) reset_connection(*machine);
      if (kind == 3) machine->sick_until = until;
      if (kind == 4 && machine->admitted)
        coordinator_->receive({Vanished{.ranks_ended = chance(0.5)}, machine->token});
      if (kind == 4 || kind == 5) machines_.erase(machine);
    }
    if (kind != 7) return;
    if (upset == Upset::store_death) host_store(*host_);
    if (upset == Upset::host_restart) restart_host();
    if (upset == Upset::host_move) move_host();
  }

  /// Either end may miss the reset.
  void reset_connection(Machine& machine) {
    if (!machine.admitted || machine.store != store_) return;
    if (chance(0.8)) coordinator_->receive({Vanished{}, machine.token});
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
      return &machine != host_ && machine.place && !machine.orphaned && machine.store == store_ &&
             now_ >= machine.cut_until && machine.next_broadcast == broadcasts_.size();
    });
    if (heir == machines_.end()) return;
    kill_host();
    attempt_file_.reset();
    host_store(*heir);
  }

  /// A new machine can learn of the job only from launchers that reach it.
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
    host.hello.history.ranks_run = host.place.has_value();
    host_->token = store_ = "t" + std::to_string(serial_++);
    coordinator_.emplace(
        host_->hello, store_, kTimeout,
        [this](const std::string& key, const Body& body) {
          if (const auto* met = std::get_if<Met>(&body)) record_attempt(met->round);
          if (!key.starts_with("accel/broadcast/")) return void(keys_[key] = body);
          broadcasts_.push_back(body);
          ++all_broadcasts_;
        },
        [](const std::string&) { return false; }, attempt_file_);
    host_->store = store_;
  }

  void post(Machine& machine, const Body& body) {
    machine.outbox.push_back({now_ + (chance(0.1) ? up_to(1) : 0), {body, machine.token}});
  }

  void stop(Machine& machine) {
    if (machine.place && machine.stops_at < 0)
      machine.stops_at = now_ + up_to(chance(0.1) && most_ < 100 ? kLongestSave : kUsualStop);
  }

  void lose_store(Machine& machine, bool silent) {
    History& history = machine.hello.history;
    if (machine.round.attempt >= 0 && machine.round.id != history.round.id)
      history = {.round = machine.round};
    if (machine.admitted)
      machine.lease_end = silent ? now_ : machine.heard_at + kTimeout * kShareOfTimeout;
    history.store = machine.store;
    machine.hello.former_token = std::exchange(machine.token, "");
    machine.admitted = machine.concluded = machine.offered = false;
    machine.outbox.clear();
    machine.orphaned = machine.place.has_value();
    stop(machine);
  }

  void step(Machine& machine) {
    const bool cut = now_ < machine.cut_until;
    if (machine.admitted && now_ - machine.heard_at >= kTimeout * kShareOfTimeout)
      lose_store(machine, /*silent=*/true);
    if (!cut && !machine.token.empty() && machine.store != store_)
      lose_store(machine, /*silent=*/false);
    if (machine.place && machine.lease_end >= 0 && now_ >= machine.lease_end)
      machine.stops_at = now_;
    if (machine.place && machine.stops_at >= 0 && now_ >= machine.stops_at) {
      machine.place.reset();
      machine.stops_at = -1;
      machine.concluded = !std::exchange(machine.orphaned, false);
      if (machine.concluded) post(machine, Concluded{});
    }
    if (cut) return;

    if (machine.token.empty()) {
      machine.token = "t" + std::to_string(serial_++);
      machine.store = store_;
      machine.hello.history.ranks_run = machine.place.has_value();
      coordinator_->receive({machine.hello, machine.token});
    }
    if (const auto found = keys_.find(key::answer(machine.token)); found != keys_.end())
      take_answer(machine, std::get<Answer>(found->second));
    while (machine.admitted && machine.next_broadcast < broadcasts_.size())
      take(machine, Body(broadcasts_[machine.next_broadcast++]));
    if (machine.admitted) speak(machine);
    for (; !machine.outbox.empty() && machine.outbox.front().first <= now_;
         machine.outbox.pop_front()) {
      coordinator_->receive(machine.outbox.front().second);
      machine.heard_at = now_;
    }
  }

  void take_answer(Machine& machine, const Answer& answer) {
    REQUIRE(answer.refusal.empty());
    if (answer.dropped) return lose_store(machine, /*silent=*/true);
    if (std::exchange(machine.admitted, true)) return;
    machine.round = answer.round;
    if (machine.round.id != machine.hello.history.round.id) {
      machine.lease_end = now_;
    } else if (now_ < machine.lease_end) {
      machine.lease_end = -1;
    }
    machine.next_broadcast = answer.next_broadcast;
    machine.beat_at = machine.heard_at = now_;
  }

  void speak(Machine& machine) {
    if (now_ >= machine.beat_at) {
      machine.beat_at = now_ + kBeat;
      post(machine, Heartbeat{});
    }
    if (machine.place || machine.concluded || now_ < machine.ready_at) return;
    const bool sick = now_ < machine.sick_until;
    if (machine.offered && (sick || !machine.said_sick)) return;
    machine.offered = true;
    machine.said_sick = sick;
    post(machine, Ready{1, 1e9, machine.round.verdicts, sick ? "sick" : ""});
  }

  void take(Machine& machine, const Body& body) {
    REQUIRE_FALSE(std::holds_alternative<End>(body));
    if (std::holds_alternative<Notice>(body) && !machine.orphaned) stop(machine);
    if (std::holds_alternative<Concluded>(body) && &machine == host_)
      post(machine, Judged{true, {.goes_on = true}, pick(3) - 1});
    if (std::holds_alternative<Judged>(body)) {
      if (machine.place && !machine.orphaned) return lose_store(machine, /*silent=*/true);
      ++machine.round.verdicts;
      machine.concluded = machine.offered = false;
      machine.ready_at = std::max(machine.ready_at, now_ + up_to(1));
    }
    if (const auto* met = std::get_if<Met>(&body)) {
      machine.round = met->round;
      const auto found = keys_.find(key::place(machine.token));
      if (found != keys_.end() && std::get<Place>(found->second).attempt == met->round.attempt)
        start(machine, std::get<Place>(found->second));
    }
  }

  void start(Machine& machine, const Place& place) {
    REQUIRE_FALSE(machine.place);
    REQUIRE(place.machines >= least_);
    REQUIRE(place.machines <= most_);
    machine.place = place;
    machine.world = machine.store + "/" + std::to_string(place.attempt);
    machine.lease_end = -1;
    machine.hello.history = {.round = machine.round, .seat = place.index};
    last_attempt_ = std::max(last_attempt_, place.attempt);
  }

  /// No rank of one attempt may run, or even save, beside a rank of another.
  void check_worlds() {
    const Machine* first = nullptr;
    std::set<int> ranks;
    for (const Machine& machine : machines_) {
      if (!machine.place) continue;
      if (!first) first = &machine;
      if (machine.world != first->world) FAIL("two worlds run at " << now_ << " s");
      if (!ranks.insert(machine.place->first_rank).second) FAIL("a rank is given twice");
    }
  }

  std::mt19937 dice_;
  int least_;
  int most_;
  std::vector<Upset> upsets_;
  double now_ = 0;
  int serial_ = 0;
  int last_attempt_ = -1;
  std::list<Machine> machines_;
  Machine* host_ = nullptr;
  std::string store_;
  std::optional<Coordinator> coordinator_;
  std::optional<AttemptFile::Entry> attempt_file_;
  std::map<std::string, Body> keys_;
  std::vector<Body> broadcasts_;
  std::size_t all_broadcasts_ = 0;
};

void simulate(unsigned seeds, const std::vector<Upset>& upsets) {
  unsigned attempts = 0;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    CAPTURE(seed);
    const int most = 1 + static_cast<int>(seed % 12);
    Simulation simulation(seed, 1 + static_cast<int>(seed / 12) % most, most, upsets);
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
