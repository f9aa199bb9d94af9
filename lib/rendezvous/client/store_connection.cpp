#include "rendezvous/client/store_connection.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "base/process_tree.hpp"
#include "base/unix_socket.hpp"
#include "rendezvous/program.hpp"
#include "rendezvous/store/keys.hpp"

namespace accel::rendezvous {
namespace {

using Leads = StoreConnector::Leads;

/// The most seconds that a launcher waits for its Leave to reach the store.
constexpr double kLeaveTimeout = 2;
/// The most seconds that a leaving launcher keeps its store open for the launchers that still use
/// it.
constexpr double kLongestLinger = 10;

Join make_join(const plan::JobSpec& job, const host::Host& host, const std::string& job_id) {
  const plan::ClusterSpec& cluster = job.cluster;
  const config::MachineOptions& machines = job.options.machines;
  const bool has_range = cluster.min_machines < cluster.launchers;
  Join join{.run_id = cluster.run_id,
            .job_id = job_id,
            .host_name = host.name,
            .program = identify_program(job.options, host.working_folder),
            .max_launchers = cluster.launchers,
            .min_machines = cluster.min_machines,
            .fixed_launchers = cluster.fixed_launchers,
            .last_call = machines.last_call,
            .max_restarts = job.options.supervision.max_restarts,
            .requested_index =
                machines.c10d && machines.task.count == 0 ? machines.rank.value : cluster.index,
            .c10d = machines.c10d,
            .shares_machine = cluster.local_world_size.has_value(),
            .local_ranks = job.local_ranks,
            .total_ranks = has_range ? 0 : job.options.ranks.total.value,
            .common_settings = machines.common,
            .devices = job.devices.identities,
            .exclusive = job.devices.exclusive};
  if (job.refusal) {
    constexpr std::size_t kLongestRefusal = 1000;
    join.refusal = std::string(job.refusal->what()).substr(0, kLongestRefusal);
    join.refusal_code = job.refusal->exit_code();
  }
  join.common_settings["the kind of device"] = job.devices.label;
  // Encode and decode the Join, which shortens and cleans its texts. A coordinator in this process
  // compares it with other launchers' Joins, which have all been through that.
  return from_store_as<Join>(to_store({join})).value();
}

}  // namespace

StoreConnection::StoreConnection(asio::io_context& io, Children& children, const plan::JobSpec& job,
                                 const host::Host& host, const std::string& job_id,
                                 Handler& handler, Session::Listener& listener, RankLease& lease)
    : io_(io),
      handler_(handler),
      listener_(listener),
      lease_(lease),
      machines_(job.options.machines),
      cluster_(job.cluster),
      join_(make_join(job, host, job_id)),
      liveness_socket_(bind_abstract(liveness_name_)),
      resolver_(io),
      connector_(io, children, job, host, *this, listener),
      deadline_(io),
      reminder_(io),
      next_lookup_(io) {}

// If ranks still run, kill them and record that in the store, which saves the other machines the
// wait for the heartbeat timeout. That happens only if the launcher exits abruptly, as after `kill
// -9` of its parent.
StoreConnection::~StoreConnection() {
  if (!lease_.ranks_run() || !link_ || connector_.hosts()) return;
  kill_descendants();
  link_->writer().set(key::killed(token_), "yes");
  link_->writer().flush_at_exit();
}

std::string StoreConnection::awaited() const {
  if (connector_.hosts()) return "waiting for this machine's store to start";
  const bool host_is_machine_0 = cluster_.hosting == config::Hosting::never && !join_.c10d;
  return fmt::format("waiting for {} at {}: {}",
                     host_is_machine_0 ? "machine 0" : "the main machine",
                     endpoint_text(cluster_.address, cluster_.port), connector_.obstacle());
}

void StoreConnection::connect() {
  if (phase_ != Phase::idle) return;
  await_admission();
  if (machines_.local_address.empty()) return connector_.look();
  resolver_.resolve(machines_.local_address, [this](const text::Strings& resolved) {
    if (phase_ != Phase::finding) return;
    if (resolved.empty()) {
      return abort(Error(fmt::format("local_addr '{}' does not resolve; give an IP address",
                                     machines_.local_address)));
    }
    const auto outward = std::ranges::find_if_not(resolved, is_loopback);
    join_.address = outward != resolved.end() ? *outward : resolved.front();
    join_.has_local_addr = true;
    connector_.look();
  });
}

void StoreConnection::reconnect(bool may_host) {
  connector_.allow_hosting(may_host);
  connector_.drop_store();
  await_admission();
  connector_.look();
}

void StoreConnection::await_admission() {
  phase_ = Phase::finding;
  deadline_.start(machines_.join_timeout.value, [this] {
    abort(Error(awaited() + "; gave up at --rdzv_timeout", kExitTimeout));
  });
  remind_user(4);
}

void StoreConnection::remind_user(double delay) {
  reminder_.start(delay, [this] {
    log::info(awaited());
    remind_user(60);
  });
}

// Give each connection to a store a new token (the random id in this launcher's keys and messages),
// so that leftovers from an earlier connection cannot be mistaken for current ones.
StoreMessage StoreConnection::new_join() {
  join_.former_token = std::exchange(token_, text::random_token());
  join_.history.ranks_run = lease_.ranks_run();
  return {join_, token_};
}

void StoreConnection::found(const std::string& address, const Greeting& greeting) {
  if (greeting.version != protocol::kRendezvousVersion) {
    return abort(Error(
        fmt::format("{} seems to run another version of accel; install the same on every machine",
                    greeting.name)));
  }
  log::debug("found the store of {} at {}", greeting.name, address);
  if (phase_ != Phase::finding) await_admission();
  if (!connector_.hosts()) new_join();  // `open_store` has called this if the store is ours.
  store_ = greeting;
  join_.store_address = address;
  if (!join_.has_local_addr) join_.address = address_towards(address).value_or(address);
  link_.emplace(io_, address, cluster_.port, token_, liveness_name_,
                std::bind_front(&StoreConnection::lose_link, this));
  link_->post(join_);
  link_->reader().await(key::admission(token_),
                        std::bind_front(&StoreConnection::handle_admission, this));
}

void StoreConnection::handle_admission(std::string_view bytes) {
  if (phase_ != Phase::finding) return;
  const auto admission = from_store_as<Admission>(bytes);
  if (admission && admission->dropped) return lose_link("", /*silent=*/false);
  if (!admission || !admission->refusal.empty()) {
    link_.reset();
    return abort(Error(fmt::format("cannot join the rendezvous at {}: {}",
                                   endpoint_text(cluster_.address, cluster_.port),
                                   admission ? admission->refusal : kUnreadable)));
  }
  phase_ = Phase::admitted;
  // From here on the coordinator enforces --rdzv_timeout, because it knows who is missing.
  deadline_.cancel();
  reminder_.cancel();
  if (cluster_.silent) muted_.emplace(log::diversion, [](log::Level, std::string_view) {});
  link_->start_heartbeat(admission->heartbeat_timeout);
  connector_.allow_hosting(true);
  // Keep checking that the endpoint's name still leads to this machine, but only if a replacement
  // could take the name over and run a second copy of the job. Under the static backend, two copies
  // cannot both have all their machines.
  if (connector_.hosts() && join_.c10d && join_.max_restarts > 0 && cluster_.fixed_launchers == 0)
    watch_endpoint();
  adopt_job_id(admission->round);
  // Ranks from before the reconnection may still run. If the coordinator is at their attempt, it
  // now waits for them, so cancel their kill. Otherwise it has gone on without knowing of them, so
  // kill them at once.
  admission->round.id == join_.history.round.id ? lease_.renew() : lease_.kill_now();
  next_broadcast_ = admission->next_broadcast;
  handler_.admitted(admission->round);
  await_broadcast();
}

void StoreConnection::await_broadcast() {
  link_->await_broadcast(next_broadcast_++, [this](std::string_view bytes) {
    if (phase_ != Phase::admitted) return;
    // An empty value means that the broadcast was erased before this launcher read it. The
    // coordinator does that only after it has given this launcher up for lost.
    if (bytes.empty()) return lose_link(std::string(kDropped), /*silent=*/true);
    const auto message = from_store(bytes);
    if (!message) return lose_link(kUnreadable, /*silent=*/false);
    handler_.received(message->body);
  });
}

void StoreConnection::round_started(const Round& round) {
  adopt_job_id(round);
  connector_.trust_endpoint();
}

// The id goes into `join_` too, so that the job keeps it if this launcher hosts the next store.
void StoreConnection::adopt_job_id(const Round& round) {
  if (round.job_id.empty()) return;  // Empty if the store's host has refused to start.
  join_.job_id = round.job_id;
  listener_.identified(round.job_id);
}

void StoreConnection::check_endpoint(std::function<void()> then) {
  connector_.verify([this, then = std::move(then)](Leads leads) {
    // Give up this machine's store unless the endpoint's name still resolves to this machine. If
    // the name does not resolve at all, this may be the machine that is cut off from the network.
    if (leads != Leads::here && phase_ == Phase::admitted) give_up_store();
    if (phase_ != Phase::over) then();
  });
}

// Resolves the endpoint's name at intervals, and gives up this machine's store if the name has
// moved. While this machine is cut off, a replacement may take the name over, and both would run
// the job.
void StoreConnection::watch_endpoint() {
  next_lookup_.start(protocol::keep_alive_interval(machines_.heartbeat_timeout.value), [this] {
    connector_.verify([this](Leads leads) {
      if (phase_ != Phase::admitted || !connector_.hosts()) return;
      // A machine that reaches neither its name server nor its peers is likely to be cut off.
      const bool isolated = leads == Leads::nowhere && connector_.misses_machines();
      leads == Leads::elsewhere || isolated ? give_up_store() : watch_endpoint();
    });
  });
}

void StoreConnection::give_up_store() {
  lose_store(Error(cluster_.address + " no longer resolves to this machine", kExitTimeout),
             Loss::silent);
}

void StoreConnection::store_died(const Error& death) {
  close_link();
  if (phase_ == Phase::over) return on_left_ ? finish_leaving() : void();
  if (phase_ == Phase::finished) return;
  // Abort instead of starting another store if this one never worked: it would die again.
  if (!handler_.job_has_begun() || phase_ == Phase::finding) return abort(death);
  deadline_.start(0, [this, death] { lose_store(death, Loss::closed); });
}

void StoreConnection::lose_link(const std::string& cause, bool silent) {
  close_link();
  if (phase_ == Phase::over) return on_left_ ? finish_leaving() : void();
  if (phase_ == Phase::finished) return;
  if (phase_ == Phase::finding) return connector_.look();
  const Error why(cause == kDropped ? cause
                                    : fmt::format("lost {}: {}; its launcher died, or the network "
                                                  "between the machines is down",
                                                  store_.name, cause),
                  kExitTimeout);
  // If the store runs on this machine, wait briefly for `store_died`, which gives a better reason.
  deadline_.start(connector_.hosts() ? 0.5 : 0,
                  [=, this] { lose_store(why, silent ? Loss::silent : Loss::closed); });
}

void StoreConnection::lose_store(const Error& why, Loss how) {
  close_link();
  muted_.reset();
  if (how == Loss::silent) lease_.set_expiry(now());
  handler_.store_lost(why, how);
}

void StoreConnection::close_link() {
  if (link_ && phase_ == Phase::admitted) lease_.set_expiry(link_->lease_end());
  link_.reset();
}

void StoreConnection::abort(const Error& error) {
  if (phase_ == Phase::over) return;
  // While reconnecting with ranks still running, close the link so that no Leave message is sent.
  // The coordinator would take a Leave to mean that the ranks have ended.
  if (phase_ == Phase::finding && lease_.ranks_run()) link_.reset();
  send_leave(error, /*ends_job=*/false);
  listener_.aborted(error);
}

void StoreConnection::leave(const Error& why, bool ends_job, std::function<void()> done) {
  on_left_ = std::move(done);
  if (phase_ != Phase::over) send_leave(why, ends_job);
  if (!link_) deadline_.start(0, [this] { finish_leaving(); });
}

void StoreConnection::send_leave(const Error& why, bool ends_job) {
  phase_ = Phase::over;
  connector_.stop();
  for (Timer* timer : {&reminder_, &deadline_, &next_lookup_}) timer->cancel();
  if (!link_) return;

  const auto hang_up = [this] {
    link_.reset();
    deadline_.cancel();
    if (on_left_) finish_leaving();
  };
  sent_leave_ = true;
  link_->post(Leave{std::clamp(why.exit_code(), 0, 255), why.what(), ends_job}, hang_up);
  deadline_.start(kLeaveTimeout, hang_up);
}

void StoreConnection::finish_leaving() {
  deadline_.cancel();
  const double timeout = std::min(machines_.heartbeat_timeout.value, kLongestLinger);
  connector_.close(sent_leave_ ? timeout : 0, std::exchange(on_left_, nullptr));
}

}  // namespace accel::rendezvous
