#include "check/pairs.hpp"

#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>

#include <fmt/format.h>

#include <accel/contract.hpp>

#include "check/pairing.hpp"
#include "check/store.hpp"
#include "plan/plan.hpp"
#include "protocol/texts.hpp"

namespace accel::check {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Measurement, first, second, rate, error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PairVerdict, culprit, text)

namespace {

/// The one rank of a machine that measures the bandwidth to other machines.
struct Delegate {
  int rank = 0;
  std::string host;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Delegate, rank, host)
};

struct Endpoint {
  std::string address;
  int port = 0;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Endpoint, address, port)
};

/// An extra torch process that forms a two-rank job with another machine, to measure the bandwidth
/// between them. The rank's own process cannot do that, because it can join only one job.
class PairWorker {
 public:
  explicit PairWorker(Rank& rank) : rank_(rank) {
    std::array<int, 2> ends{};
    checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()),
            "cannot make a socket");
    const Fd theirs(ends[1]);
    worker_.emplace(rank.io, Fd(ends[0]));
    Command command{.argv = {rank.options.program, rank.options.script, "--serve", "3"},
                    .environment = plan::environment_of({}, rank.environment),
                    .descriptors = {-1, -1, -1, theirs.get()},
                    .own_group = false};
    std::erase(command.argv, "");
    command.environment.erase(contract::kBoard);
    command.environment["ACCEL_SHM"] = "0";  // Shared memory would bypass the network under test.
    pid_ = spawn(command);
  }
  PairWorker(const PairWorker&) = delete;
  PairWorker& operator=(const PairWorker&) = delete;
  ~PairWorker() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  /// Starts a new timeout, which all following requests share.
  void restart_timeout() { deadline_ = now() + rank_.options.timeout; }

  /// Sends a request and returns the answer. On an error or a timeout it throws std::runtime_error,
  /// which the caller records as this pair's failure.
  nlohmann::json ask(const char* what, nlohmann::json request = nlohmann::json::object()) {
    request["do"] = what;
    worker_->request(request);
    if (!rank_.await_until(deadline_, [this] { return worker_->answer().has_value(); }))
      throw std::runtime_error(fmt::format("no answer within {:g} s", rank_.options.timeout));
    const std::string error = worker_->answer()->value("error", "");
    if (!error.empty()) throw std::runtime_error(error.substr(0, error.find('\n')));
    return *worker_->answer();
  }

  /// Returns the bandwidth in bytes per second. The tensor grows only while its all-reduce is
  /// quick, so that a slow link can be measured within the timeout too.
  double measure() {
    constexpr int kLargest = 32 << 20;
    constexpr double kLongEnough = 0.1;
    for (int bytes = 64 << 10;; bytes *= 8) {
      const std::vector<double> times =
          ask("time", {{"bytes", bytes}, {"repeats", 4}}).at("seconds");
      const text::Strings both =
          ask("exchange", {{"text", fmt::format("{}", std::ranges::min(times))}}).at("texts");
      const double seconds = std::max(std::stod(both.at(0)), std::stod(both.at(1)));
      if (seconds > kLongEnough || bytes >= kLargest) return bytes / seconds;
    }
  }

 private:
  Rank& rank_;
  std::optional<Worker> worker_;
  pid_t pid_ = 0;
  double deadline_ = 0;
};

/// One rank's part in measuring the bandwidth between pairs of machines, round by round. The ranks
/// coordinate through the job's TCPStore.
class Tournament {
 public:
  explicit Tournament(Rank& rank) : rank_(rank), self_(rank.self), store_(rank.io, rank.self) {}

  void run() {
    rank_.begin("connection");
    rank_.ask("open_store", connect_request(rank_.options));
    rank_.await([this] { return store_.is_open(); });
    arrive("here");
    get<bool>("here");

    const int rounds = count_rounds(self_.machines);
    rank_.begin("pairs", 2 * rounds + 1);
    if (self_.local_rank == 0 &&
        lookup(rank_.environment, contract::kLocalRank).value_or("0") == "0") {
      put(fmt::format("delegate/{}", self_.machine_rank), Delegate{self_.rank, host_name()});
      for (int round = 0; round < rounds; ++round) measure_round(round);
    }
    if (self_.rank == 0) judge(rounds);
    const auto verdict = get<PairVerdict>("verdict");
    if (verdict.culprit < 0) return;
    const int culprit = get<Delegate>(fmt::format("delegate/{}", verdict.culprit)).rank;
    // When the blamed rank (`culprit`) exits, the job ends, and with it the TCPStore on rank 0. So
    // that rank first waits until every rank has read the verdict from the store.
    arrive("told");
    if (self_.rank == culprit) get<bool>("told");
    rank_.fail_for(culprit, verdict.text + "; check the cables, ports and firewalls there");
  }

 private:
  void put(const std::string& key, const nlohmann::json& value) {
    store_.set(key, protocol::encode({"check", 0, value}));
  }

  template <typename Value>
  Value get(const std::string& key) {
    std::optional<Value> value;
    store_.await(key, [&](std::string_view bytes) {
      const auto message = protocol::decode(bytes);
      if (message) value = protocol::from_body<Value>(protocol::printable(message->body, 1000));
    });
    rank_.await([&] { return value.has_value(); });
    return *value;
  }

  /// Counts this rank in at the barrier `name`, without waiting for the others. The last rank to
  /// arrive sets the key `name`, on which ranks can wait.
  void arrive(const std::string& name) {
    std::int64_t count = 0;
    store_.add(name + "/count", 1, [&](std::int64_t sum) { count = sum; });
    rank_.await([&] { return count > 0; });
    if (count == self_.world_size) put(name, true);
  }

  void measure_round(int round) {
    const int own = self_.machine_rank;
    const auto partner = partner_of(own, round, self_.machines);
    if (!partner) return;
    Measurement pair{std::min(own, *partner), std::max(own, *partner)};
    const auto attempt = [&](const auto& step) {
      try {
        if (pair.error.empty()) step();
      } catch (const std::runtime_error& error) {
        pair.error = error.what();
      }
    };
    PairWorker worker(rank_);
    worker.restart_timeout();
    attempt([&] { worker.ask("hello"); });

    const ReservedPort port = reserve_port(0).value();
    const Endpoint here{address_towards(store_.address()).value_or(store_.address()), port.number};
    put(fmt::format("ready/{}/{}", round, own), here);
    const auto there = get<Endpoint>(fmt::format("ready/{}/{}", round, *partner));
    const int rank_in_pair = own == pair.first ? 0 : 1;
    const Endpoint& main = rank_in_pair == 0 ? here : there;
    const Environment variables = contract::to_variables({.rank = rank_in_pair,
                                                          .world_size = 2,
                                                          .machine_rank = rank_in_pair,
                                                          .machines = 2,
                                                          .master_addr = main.address,
                                                          .master_port = main.port});
    worker.restart_timeout();
    attempt([&] {
      worker.ask("connect", connect_request(rank_.options, variables));
      pair.rate = worker.measure();
    });
    // Publish this result and wait for the partner machine's, so that `worker` stays alive until
    // the partner has finished measuring too.
    put(fmt::format("result/{}/{}", round, own), pair);
    get<Measurement>(fmt::format("result/{}/{}", round, *partner));
  }

  void judge(int rounds) {
    text::Strings hosts;
    std::vector<Measurement> pairs;
    for (int machine = 0; machine < self_.machines; ++machine) {
      hosts.push_back(get<Delegate>(fmt::format("delegate/{}", machine)).host);
      for (int round = 0; round < rounds; ++round) {
        const int partner = partner_of(machine, round, self_.machines).value_or(-1);
        if (partner < machine) continue;
        const auto result = [&](int of) {
          return get<Measurement>(fmt::format("result/{}/{}", round, of));
        };
        const Measurement first = result(machine), second = result(partner);
        // If the first machine had no error or only timed out, it was probably waiting for the
        // second. So report the second's error, which says more.
        const bool waited = first.error.empty() || first.error.starts_with("no answer");
        const Measurement& reported = waited && !second.error.empty() ? second : first;
        pairs.push_back({machine, partner, reported.rate, reported.error});
      }
    }
    const PairVerdict verdict = judge_pairs(pairs, hosts);
    rank_.row(verdict.culprit < 0 ? "ok" : "FAILED", verdict.text);
    put("verdict", verdict);
  }

  Rank& rank_;
  const contract::Identity& self_;
  Store store_;
};

}  // namespace

void check_pairs(Rank& rank) { Tournament(rank).run(); }

}  // namespace accel::check
