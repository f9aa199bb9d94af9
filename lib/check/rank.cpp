#include "check/rank.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <set>

#include <fmt/format.h>

#include "base/process_tree.hpp"
#include "check/store.hpp"
#include "host/host.hpp"

namespace accel::check {
namespace {

/// Seconds that a rank delays its own failure, so that the rank with the best message exits first.
/// The launcher normally stops the delaying ranks long before this time is up.
constexpr double kFailureDelay = 5;

/// Finds the ranks that make a check time out. Every rank that is waiting signs in by writing a key
/// to the job's TCPStore, so the ranks without a key are to blame. The first rank to sign in tracks
/// who is absent.
class RollCall {
 public:
  RollCall(asio::io_context& io, const contract::Identity& self, const std::string& check)
      : self_(self), prefix_("waiting/" + check + "/"), store_(io, self), timer_(io) {
    tick();
  }

  bool is_called_by_another() const { return turn_ > 1; }

  std::string finding() const {
    if (turn_ == 0 && self_.rank == 0) return "rank 0 is stuck in this check";
    if (turn_ == 0)
      return "rank 0 does not answer at " + endpoint_text(self_.master_addr, self_.master_port);
    if (absent_.empty()) return "every rank is waiting";
    return "no answer from " + name_ranks({absent_.begin(), absent_.end()});
  }

 private:
  void tick() {
    timer_.start(0.1, [this] { tick(); });
    // Do not sign in while the parent process, which runs this rank's torch, is stopped (as by
    // SIGSTOP). This rank is then the one that holds up the others, and must show as absent.
    if (!store_.is_open() || is_stopped(process_state(getppid()))) return;
    if (!std::exchange(signed_, true)) sign();
    for (const int rank : absent_) {
      store_.add(prefix_ + std::to_string(rank), 0, [this, rank](std::int64_t signatures) {
        if (signatures > 0) absent_.erase(rank);
      });
    }
  }

  void sign() {
    store_.add(prefix_ + std::to_string(self_.rank), 1, nullptr);
    store_.add(prefix_ + "all", 1, [this](std::int64_t turn) {
      turn_ = turn;
      for (int rank = 0; turn == 1 && rank < self_.world_size; ++rank) {
        if (rank != self_.rank) absent_.insert(rank);
      }
    });
  }

  const contract::Identity& self_;
  std::string prefix_;
  Store store_;
  Timer timer_;
  bool signed_ = false;
  std::int64_t turn_ = 0;  ///< 1 if this rank signed in first; 0 until the store has answered.
  std::set<int> absent_;
};

}  // namespace

Rank::Rank(const Options& given)
    : options(given),
      self(contract::read_identity(environment).value_or(contract::Identity{})),
      worker_(io, Fd(given.socket)) {
  fcntl(given.socket, F_SETFD, FD_CLOEXEC);
}

void Rank::begin(std::string_view check, double timeouts) {
  check_ = check;
  began_ = now();
  allowed_ = timeouts * options.timeout;
}

bool Rank::await_until(double deadline, const std::function<bool()>& done) {
  Timer alarm(io);
  alarm.start(deadline - now(), [] {});
  while (!done() && alarm.running()) {
    io.restart();
    io.run_one();
  }
  return done();
}

void Rank::await(const std::function<bool()>& done) {
  if (await_until(began_ + allowed_ / 2, done)) return;
  std::optional<RollCall> roll;
  if (self.master_port != 0) roll.emplace(io, self, check_);
  if (await_until(began_ + allowed_, done)) return;
  const std::string stuck = fmt::format("rank {} is stuck in this check", self.rank);
  if (roll && (roll->is_called_by_another() || is_stopped(process_state(getppid())))) {
    await_until(now() + kFailureDelay, [] { return false; });
    time_out(stuck);
  }
  time_out(roll ? roll->finding() : stuck);
}

void Rank::time_out(const std::string& finding) {
  const std::string overdue = fmt::format("timed out after {:g} s", allowed_);
  row("FAILED", overdue, /*on_any_rank=*/true);
  throw Error(fmt::format("check '{}' {}: {}; {}", check_, overdue, finding, network_fix()),
              kExitTimeout);
}

nlohmann::json Rank::answer_to(const char* what, nlohmann::json request) {
  request["do"] = what;
  worker_.request(request);
  await([this] { return worker_.answer().has_value(); });
  return *worker_.answer();
}

nlohmann::json Rank::ask(const char* what, nlohmann::json request) {
  nlohmann::json answer = answer_to(what, std::move(request));
  const std::string error = answer.value("error", "");
  if (!error.empty()) fail(error.substr(0, error.find('\n')) + "; " + network_fix());
  return answer;
}

text::Strings Rank::exchange(const std::string& text) {
  return ask("exchange", {{"text", text}}).at("texts");
}

void Rank::disconnect_after_failure() {
  answer_to("exchange", {{"text", ""}});
  answer_to("close", nlohmann::json::object());
}

void Rank::row(std::string_view result, const std::string& detail, bool on_any_rank) {
  if (self.rank != 0 && !on_any_rank) return;
  const auto print = [](std::string_view a, std::string_view b, std::string_view c) {
    write_all(STDOUT_FILENO, fmt::format("{:<14}{:<8}{}\n", a, b, text::printable(c)));
  };
  if (self.rank == 0 && !std::exchange(has_heading_, true)) print("check", "result", "detail");
  print(check_, result, detail);
}

void Rank::fail_for(int culprit, const std::string& problem) {
  if (self.rank != culprit) await_until(now() + kFailureDelay, [] { return false; });
  throw Error(fmt::format("check '{}' failed on rank {}: {}", check_, culprit, problem),
              kExitFailure);
}

void Rank::fail(const std::string& problem) {
  row("FAILED", fmt::format("on rank {}", self.rank), /*on_any_rank=*/true);
  fail_for(self.rank, problem);
}

// accel sets kUseCpu for a CPU job of several ranks, so such a job without that variable is meant
// for GPUs. For a single rank, or when DeepSpeed chooses the device, only the hardware can tell.
bool Rank::is_set_up_for_gpus() const {
  if (text::lower(lookup(environment, contract::kUseCpu).value_or("")) == "true") return false;
  if (!environment.contains(contract::kLauncher)) return false;
  if (environment.contains("RANK") && !environment.contains("ACCELERATE_USE_DEEPSPEED"))
    return true;
  const host::Accelerators found = host::find_accelerators(environment);
  if (!found.vendor) return false;
  const auto visible = host::visible_devices(found, *found.vendor, environment);
  return visible ? !visible->empty() : found.vendor == &host::nvidia();
}

std::string Rank::network_fix() const {
  return is_set_up_for_gpus()
             ? "try NCCL_P2P_DISABLE=1, a larger /dev/shm, or NCCL_SOCKET_IFNAME=<interface>"
             : "check the firewall, and set GLOO_SOCKET_IFNAME to an interface that all machines "
               "can reach";
}

std::string host_name() { return host::probe({}).name; }

std::string name_ranks(const std::vector<int>& ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + text::ranges(ranks);
}

}  // namespace accel::check
