#include "rendezvous/client/shared_session.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "base/process_tree.hpp"
#include "base/unix_socket.hpp"

namespace accel::rendezvous {
namespace {

constexpr double kGoodbyeTimeout = 2;
constexpr double kLongestLinger = 10;

Hello introduce(const plan::JobSpec& job, const host::Host& host) {
  const plan::ClusterSpec& cluster = job.cluster;
  const config::MachineOptions& machines = job.options.machines;
  const bool range = cluster.min_machines < cluster.launchers;
  Hello hello{
      .job_id = cluster.job_id,
      .host_name = host.name,
      .program = identify_program(job.options, host.working_folder),
      .launchers = cluster.launchers,
      .min_machines = cluster.min_machines,
      .fixed_launchers = cluster.fixed_launchers,
      .last_call = machines.last_call,
      .max_restarts = job.options.supervision.max_restarts,
      .index = machines.c10d && machines.task.count == 0 ? machines.rank.value : cluster.index,
      .on_arrival = machines.c10d,
      .shares_machine = cluster.local_world_size.has_value(),
      .local_ranks = job.local_ranks,
      .total_ranks = range ? 0 : job.options.ranks.total.value,
      .common = machines.common,
      .devices = job.devices.identities,
      .exclusive = job.devices.exclusive};
  if (job.refusal) {
    constexpr std::size_t kLongestRefusal = 1000;
    hello.refusal = std::string(job.refusal->what()).substr(0, kLongestRefusal);
    hello.refusal_code = job.refusal->exit_code();
  }
  hello.common["the kind of device"] = job.devices.label;
  // As the others will read it.
  return decode_as<Hello>(encode({hello})).value();
}

}  // namespace

SharedSession::SharedSession(asio::io_context& io, Children& children, const plan::JobSpec& job,
                             const host::Host& host, Listener& listener, const std::string& job_id)
    : io_(io),
      listener_(listener),
      options_(job.options),
      cluster_(job.cluster),
      hello_(introduce(job, host)),
      process_socket_(bind_abstract(process_)),
      resolver_(io),
      connector_(io, children, job, host, *this, listener),
      inquiries_(io, link_),
      deadline_(io),
      reminder_(io),
      next_turn_(io),
      next_lookup_(io),
      lease_(io) {
  hello_.record_id = job_id;
}

// Ranks still run here only if this launcher is going down by force, as after `kill -9`. Saying
// that they are gone spares the other machines the wait for the heartbeat timeout.
SharedSession::~SharedSession() {
  if (!ranks_run_ || !link_ || connector_.hosts()) return;
  kill_descendants();
  link_->writer().set(key::killed(token_), "yes");
  link_->writer().flush_at_exit();
}

void SharedSession::join() {
  asked_at_ = now();
  if (phase_ == Phase::idle) start_looking();
}

void SharedSession::leave(const Error& why, bool ends_job, std::function<void()> done) {
  ranks_ended();
  on_left_ = std::move(done);
  if (phase_ != Phase::over) say_goodbye(why, ends_job);
  if (!link_) deadline_.start(0, [this] { finish_leaving(); });
}

Session::Standing SharedSession::standing() const {
  Standing standing{.attempt = part_ ? part_->place.attempt : round_.attempt + !round_.running,
                    .restarts = round_.restarts,
                    .running = round_.running,
                    .spare = round_.running && !part_,
                    .leads = leads_,
                    .awaited = missing_};
  if (phase_ != Phase::finding) return standing;
  const bool numbered = cluster_.hosting == config::Hosting::never && !hello_.on_arrival;
  standing.awaited =
      connector_.hosts()
          ? "waiting for this machine's store to start"
          : fmt::format("waiting for {} at {}: {}", numbered ? "machine 0" : "the main machine",
                        endpoint_text(cluster_.address, cluster_.port), connector_.obstacle());
  return standing;
}

void SharedSession::start_looking() {
  await_admission();
  if (options_.machines.local_address.empty()) return connector_.look();
  resolver_.resolve(options_.machines.local_address, [this](const text::Strings& resolved) {
    if (phase_ != Phase::finding) return;
    if (resolved.empty()) {
      return break_with(Error(fmt::format("local_addr '{}' does not resolve; give an IP address",
                                          options_.machines.local_address)));
    }
    const auto outward = std::ranges::find_if_not(resolved, is_loopback);
    hello_.address = outward != resolved.end() ? *outward : resolved.front();
    hello_.chosen = true;
    connector_.look();
  });
}

void SharedSession::await_admission() {
  phase_ = Phase::finding;
  deadline_.start(options_.machines.join_timeout.value, [this] {
    break_with(Error(standing().awaited + "; gave up at --rdzv_timeout", kExitTimeout));
  });
  remind(4);
}

void SharedSession::remind(double delay) {
  reminder_.start(delay, [this] {
    log::info(standing().awaited);
    remind(60);
  });
}

// Each stay at a store has a token of its own, so that nothing of an earlier one is taken for it.
Message SharedSession::introduction() {
  hello_.former_token = std::exchange(token_, text::random_token());
  hello_.history.ranks_run = ranks_run_;
  return {hello_, token_};
}

void SharedSession::found(const std::string& address, const Greeting& greeting) {
  if (greeting.protocol != kProtocol) {
    return break_with(Error(fmt::format(
        "{} runs another version of accel; install the same on every machine", greeting.name)));
  }
  log::debug("found the store of {} at {}", greeting.name, address);
  if (phase_ != Phase::finding) await_admission();
  if (!connector_.hosts()) introduction();
  store_ = greeting;
  hello_.dialled = address;
  if (!hello_.chosen) hello_.address = address_towards(address).value_or(address);
  link_.emplace(io_, address, cluster_.port, token_, process_,
                std::bind_front(&SharedSession::lose_link, this));
  link_->post(hello_);
  link_->reader().await(key::answer(token_), std::bind_front(&SharedSession::take_answer, this));
}

void SharedSession::take_answer(std::string_view bytes) {
  if (phase_ != Phase::finding) return;
  const auto answer = decode_as<Answer>(bytes);
  if (answer && answer->dropped) return lose_link("", /*silent=*/false);
  if (!answer || !answer->refusal.empty()) {
    link_.reset();
    return break_with(
        Error(fmt::format("turned away from {}: {}", endpoint_text(cluster_.address, cluster_.port),
                          answer ? answer->refusal : kGarbled)));
  }
  // The coordinator keeps the deadline from here on, since it knows who is missing.
  phase_ = Phase::admitted;
  deadline_.cancel();
  reminder_.cancel();
  if (cluster_.silent) muted_.emplace(log::diversion, [](log::Level, std::string_view) {});
  link_->keep_alive(answer->heartbeat_timeout);
  connector_.allow_hosting(true);
  // With the static backend, two parts of a job cannot both have all their machines.
  if (connector_.hosts() && hello_.on_arrival && hello_.max_restarts > 0 &&
      cluster_.fixed_launchers == 0)
    watch_meeting_place();
  round_ = answer->round;
  listener_.identified(hello_.record_id = round_.record_id);
  // The coordinator now waits for these ranks, unless it has gone on without knowing of them.
  if (round_.id != hello_.history.round.id) {
    kill_ranks_in(0);
  } else if (now() < lease_end_) {
    lease_.cancel();
  }
  if (!part_) leads_ = connector_.hosts();
  if (round_.running) inquiries_.begin(round_, std::nullopt, hello_.host_name);
  next_broadcast_ = answer->next_broadcast;
  post_offer();
  follow_broadcasts();
}

// While this machine is cut off, the meeting place may be given to a replacement.
void SharedSession::watch_meeting_place() {
  next_lookup_.start(beat_interval(options_.machines.heartbeat_timeout.value), [this] {
    connector_.verify([this](StoreConnector::Leads leads) {
      if (phase_ != Phase::admitted || !connector_.hosts()) return;
      // A machine that reaches neither its name server nor its peers is likely to be cut off.
      const bool isolated = leads == StoreConnector::Leads::nowhere && connector_.misses_machines();
      leads == StoreConnector::Leads::elsewhere || isolated ? give_way() : watch_meeting_place();
    });
  });
}

void SharedSession::give_way() {
  lose_store(Error(cluster_.address + " no longer leads to this machine", kExitTimeout),
             Loss::silent);
}

void SharedSession::store_died(const Error& death) {
  drop_link();
  if (phase_ == Phase::over) return on_left_ ? finish_leaving() : void();
  if (phase_ == Phase::finished) return;
  // One that never worked would die again.
  if (round_.attempt < 0 || phase_ == Phase::finding) return break_with(death);
  deadline_.start(0, [this, death] { lose_store(death, Loss::closed); });
}

void SharedSession::lose_link(const std::string& cause, bool silent) {
  drop_link();
  if (phase_ == Phase::over) return on_left_ ? finish_leaving() : void();
  if (phase_ == Phase::finished) return;
  if (phase_ == Phase::finding) return connector_.look();
  const Error loss(cause == kDropped ? cause
                                     : fmt::format("lost {}: {}; its launcher died, or the network "
                                                   "between the machines is down",
                                                   store_.name, cause),
                   kExitTimeout);
  // The exit of a store on this machine comes next, and says more.
  deadline_.start(connector_.hosts() ? 0.5 : 0,
                  [=, this] { lose_store(loss, silent ? Loss::silent : Loss::closed); });
}

void SharedSession::drop_link() {
  if (link_ && phase_ == Phase::admitted) lease_end_ = link_->lease_end();
  link_.reset();
}

void SharedSession::lose_store(const Error& loss, Loss how) {
  drop_link();
  muted_.reset();
  const bool interrupts = part_ && !part_->orphaned;
  // The first of the others acts for a store's host that is lost.
  if (interrupts && loss.what() != kDropped)
    leads_ = part_->place.index == (part_->place.store_seat == 0 ? 1 : 0);
  const AttemptContext context{round_.attempt, round_.restarts, hello_.max_restarts};
  const RestartDecision restart = decide_restart(analysis::Result::failed, context);
  const bool has_restart = !round_.running || restart.goes_on;
  const bool replaceable =
      cluster_.fixed_launchers == 0 ||
      (cluster_.fixed_launchers > cluster_.min_machines && !connector_.hosts());
  // The others may go on without this machine, so its ranks may save only while the lease lasts.
  if (how == Loss::silent) lease_end_ = now();
  if (has_restart && replaceable) kill_ranks_in(lease_end_ - now());
  if (cluster_.fixed_launchers > 0 || !has_restart) return break_with(loss);

  if (interrupts)
    part_->orphaned = {round_.attempt, round_.restarts, hello_.max_restarts,
                       loss.what() == kDropped ? hello_.host_name
                       : connector_.hosts()    ? "its store"
                                               : store_.name};
  if (std::exchange(round_.running, false)) round_.restarts = restart.restarts;
  History& history = hello_.history;
  const int restarts = std::max(history.round.restarts, round_.restarts);
  if (round_.attempt >= 0 && round_.id != history.round.id) history = {.round = round_};
  history.round.restarts = restarts;
  history.store = store_.token;
  history.host_left = how == Loss::host_left;
  missing_.clear();
  asked_at_ = now();
  connector_.allow_hosting(connector_.hosts() || loss.what() != kDropped);
  connector_.drop_store();
  await_admission();
  connector_.look();
  listener_.changed(loss.what());
  if (!interrupts) return;
  if (part_->outcome) return judge_alone();
  if (how != Loss::silent) listener_.noticed({Notice::Kind::departed});
}

void SharedSession::kill_ranks_in(double seconds) {
  if (!ranks_run_) return;
  lease_.start(std::max(seconds, 0.0), [this] {
    log::warn(
        "killing the ranks without the shutdown timeout: this machine has lost contact with "
        "the job, which may go on without it (--heartbeat_timeout)");
    listener_.noticed({Notice::Kind::cut_off});
  });
}

void SharedSession::ranks_ended() {
  ranks_run_ = false;
  lease_.cancel();
}

void SharedSession::break_with(const Error& error) {
  if (phase_ == Phase::over) return;
  // A coordinator would take a goodbye to mean that the ranks have ended.
  if (phase_ == Phase::finding && ranks_run_) link_.reset();
  say_goodbye(error);
  listener_.aborted(error);
}

void SharedSession::say_goodbye(const Error& why, bool ends_job) {
  phase_ = Phase::over;
  connector_.stop();
  for (Timer* timer : {&reminder_, &deadline_, &next_turn_, &next_lookup_}) timer->cancel();
  if (!link_) return;

  const auto hang_up = [this] {
    link_.reset();
    deadline_.cancel();
    if (on_left_) finish_leaving();
  };
  said_goodbye_ = true;
  link_->post(End{std::clamp(why.exit_code(), 0, 255), why.what(), /*only_store=*/false, ends_job},
              hang_up);
  deadline_.start(kGoodbyeTimeout, hang_up);
}

void SharedSession::finish_leaving() {
  deadline_.cancel();
  const double timeout = std::min(options_.machines.heartbeat_timeout.value, kLongestLinger);
  connector_.close(said_goodbye_ ? timeout : 0, std::exchange(on_left_, nullptr));
}

}  // namespace accel::rendezvous
