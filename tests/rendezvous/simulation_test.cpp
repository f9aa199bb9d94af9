// The real coordinator, among models of launchers that come, die, lag and are cut off.
#include <deque>
#include <list>
#include <random>
#include <set>

#include "rendezvous/coordinator.hpp"
#include "rendezvous/link.hpp"
#include "support/catch.hpp"

namespace accel::rendezvous {
namespace {

constexpr double kTick = 0.25;
constexpr double kTimeout = 30;
constexpr double kBeat = kTimeout / 16;
constexpr double kLongestStop = 5;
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

class Simulation {
 public:
  Simulation(unsigned seed, int least, int most) : dice_(seed), least_(least), most_(most) {
    for (int count = least + pick(most - least + 3); count > 0; --count) arrive();
  }

  /// `calm` is without mishaps.
  void run(double seconds, bool calm) {
    for (const double end = now_ + seconds; now_ < end; now_ += kTick) {
      if (!calm && chance(0.03)) mishap();
      if (!coordinator_) host_store();
      for (Machine& machine : machines_) step(machine);
      coordinator_->pass(kTick);
      check_worlds();
    }
  }

  /// Whether every machine that can have a seat runs.
  bool runs_in_full() {
    while (std::ssize(machines_) < least_) arrive();
    run(4 * kTimeout, /*calm=*/true);
    const auto running = std::ranges::count_if(
        machines_, [](const Machine& machine) { return machine.place && machine.stops_at < 0; });
    return running == std::min<std::ptrdiff_t>(most_, std::ssize(machines_));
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
                     .least = least_,
                     .last_call = 10,
                     .max_restarts = 1 << 20,
                     .on_arrival = true,
                     .local_ranks = kRanksEach};
    machine.ready_at = now_ + up_to(10);
  }

  void mishap() {
    const int kind = pick(7);
    const int count = 1 + (chance(0.3) ? pick(most_ / 2 + 1) : 0);
    if (kind == 0) {
      for (int each = 0; each < count; ++each) arrive();
      return;
    }
    if (kind == 6 && chance(0.5)) return kill_host();
    auto victim = std::next(machines_.begin(), pick(static_cast<int>(machines_.size())));
    const double until = now_ + up_to(2 * kTimeout);
    for (int each = 0; each < count && victim != machines_.end(); ++each) {
      const auto machine = victim++;
      if (kind == 1 && machine->place) post(*machine, Notice{Notice::Kind::failed});
      if (kind == 1 && machine->place) stop(*machine);
      if (&*machine == host_) continue;
      if (kind == 2) machine->cut_until = until;
      if (kind == 3) machine->sick_until = until;
      if (kind == 4 && machine->admitted && coordinator_)
        coordinator_->receive({Vanished{}, machine->token});
      if (kind == 4 || kind == 5) machines_.erase(machine);
    }
  }

  void kill_host() {
    machines_.remove_if([this](const Machine& machine) { return &machine == host_; });
    coordinator_.reset();
    keys_.clear();
    broadcasts_.clear();
    arrive();
  }

  /// The newest machine gets the meeting place's address.
  void host_store() {
    host_ = &machines_.back();
    host_->token = store_ = "t" + std::to_string(serial_++);
    coordinator_.emplace(
        host_->hello, store_, kTimeout,
        [this](const std::string& key, const Body& body) {
          if (!key.starts_with("accel/broadcast/")) return void(keys_[key] = body);
          broadcasts_.push_back(body);
          ++all_broadcasts_;
        },
        [](const std::string&) { return false; });
    host_->store = store_;
  }

  void post(Machine& machine, const Body& body) {
    machine.outbox.push_back({now_ + (chance(0.1) ? up_to(1) : 0), {body, machine.token}});
  }

  void stop(Machine& machine) {
    if (machine.place && machine.stops_at < 0) machine.stops_at = now_ + up_to(kLongestStop);
  }

  void lose_store(Machine& machine, bool silent) {
    History& history = machine.hello.history;
    if (machine.round.attempt > history.attempt)
      history = {.attempt = machine.round.attempt, .survivors = machine.round.survivors};
    history.store = machine.store;
    machine.hello.former_token = std::exchange(machine.token, "");
    machine.admitted = machine.concluded = machine.offered = false;
    machine.outbox.clear();
    machine.orphaned = machine.place.has_value();
    stop(machine);
    if (silent && machine.place) machine.stops_at = now_;
  }

  void step(Machine& machine) {
    const bool cut = now_ < machine.cut_until;
    if (machine.admitted && now_ - machine.heard_at >= kTimeout * kShareOfTimeout)
      lose_store(machine, /*silent=*/true);
    if (!cut && !machine.token.empty() && machine.store != store_)
      lose_store(machine, /*silent=*/false);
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
      post(machine, machine.hello);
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
      post(machine, Judged{true, {.goes_on = true, .culprit = pick(3) - 1}});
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
    machine.hello.history = {
        .attempt = place.attempt, .seat = place.index, .survivors = machine.round.survivors};
    last_attempt_ = std::max(last_attempt_, place.attempt);
  }

  /// A world is alive until one of its machines stops. Two of one store may not overlap at all.
  void check_worlds() {
    std::map<std::pair<std::string, int>, std::set<int>> worlds;
    std::map<std::pair<std::string, int>, int> working;
    std::set<std::pair<std::string, int>> whole;
    std::set<int> attempts_here;
    for (const Machine& machine : machines_) {
      if (!machine.place) continue;
      const std::pair world(machine.orphaned ? machine.hello.history.store : machine.store,
                            machine.place->attempt);
      if (!worlds[world].insert(machine.place->first_rank).second) FAIL("a rank is given twice");
      if (machine.stops_at < 0 && ++working[world] == machine.place->machines) whole.insert(world);
      if (world.first == store_) attempts_here.insert(world.second);
    }
    if (whole.size() > 1 || attempts_here.size() > 1) FAIL("two worlds run at " << now_ << " s");
  }

  std::mt19937 dice_;
  int least_;
  int most_;
  double now_ = 0;
  int serial_ = 0;
  int last_attempt_ = -1;
  std::list<Machine> machines_;
  Machine* host_ = nullptr;
  std::string store_;
  std::optional<Coordinator> coordinator_;
  std::map<std::string, Body> keys_;
  std::vector<Body> broadcasts_;
  std::size_t all_broadcasts_ = 0;
};

TEST_CASE("no two worlds, no rank twice, and no job stuck") {
  int attempts = 0;
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    const int most = 1 + static_cast<int>(seed % 12);
    Simulation simulation(seed, 1 + static_cast<int>(seed / 12) % most, most);
    simulation.run(600, /*calm=*/false);
    REQUIRE(simulation.runs_in_full());
    attempts += simulation.attempts();
  }
  CHECK(attempts > 1000);
}

TEST_CASE("the same for 4,096 machines, whose broadcasts follow the time and not their number") {
  Simulation simulation(1, 1024, 4096);
  simulation.run(150, /*calm=*/false);
  REQUIRE(simulation.runs_in_full());
  CHECK(simulation.attempts() > 1);
  CHECK(simulation.broadcasts() < 1000);
}

}  // namespace
}  // namespace accel::rendezvous
