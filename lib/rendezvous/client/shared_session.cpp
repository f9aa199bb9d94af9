#include "rendezvous/client/shared_session.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "rendezvous/client/stored_results.hpp"
#include "rendezvous/store/keys.hpp"

namespace accel::rendezvous {
namespace {

/// Returns `assignment` with the fields that only the launcher's own machine can work out: the
/// network interface and, if rank 0 is on this machine, its address.
plan::Membership with_own_network(Assignment assignment, const Join& join) {
  std::string address = join.address;
  if (!join.has_local_addr && !assignment.peer_address.empty()) {
    address = is_local(assignment.peer_store_address)
                  ? assignment.peer_store_address
                  : address_towards(assignment.peer_address).value_or(address);
  }
  auto interface = interface_of(address);
  if (!interface) interface = interface_of(address_towards(join.store_address).value_or(""));
  if (assignment.master_addr.empty()) assignment.master_addr = address;
  if (assignment.machines > 1) assignment.interface = interface.value_or("");
  return assignment;
}

}  // namespace

SharedSession::SharedSession(asio::io_context& io, Children& children, const plan::JobSpec& job,
                             const host::Host& host, Listener& listener, const std::string& job_id)
    : listener_(listener),
      cluster_(job.cluster),
      join_timeout_(job.options.machines.join_timeout.value),
      lease_(io, listener),
      connection_(io, children, job, host, job_id, *this, listener, lease_),
      peer_requests_(io, connection_.link()),
      next_turn_(io) {}

void SharedSession::join() {
  waiting_since_ = now();
  connection_.connect();
}

void SharedSession::offer(const std::string& fault) {
  const auto make_offer = [this, fault] {
    offer_ = fault;
    port_ = reserve_port(0).value();
    post_offer();
  };
  job_has_begun() && is_admitted() ? connection_.check_endpoint(make_offer) : make_offer();
}

void SharedSession::post_offer() {
  if (!is_admitted() || !link() || !offer_) return;
  link()->post(Offer{.port = port_.number,
                     .timeout = join_timeout_ - (now() - waiting_since_),
                     .verdicts = round_.verdicts,
                     .fault = *offer_});
}

void SharedSession::announce(const Notice& notice) {
  if (takes_part() && link()) link()->post(notice);
}

void SharedSession::conclude(const analysis::Outcome& outcome) {
  lease_.ranks_ended();
  if (!part_ || connection_.phase() == Phase::over) return;
  part_->outcome = outcome;
  part_->judged_alone ? judge_alone() : publish(outcome, Concluded{});
}

void SharedSession::publish(const analysis::Outcome& outcome, const StoreBody& message) {
  if (!takes_part() || !link()) return;
  link()->writer().set(key::outcome(round_.attempt, part_->assignment.index),
                       encode_outcome(outcome));
  link()->post(message);
}

void SharedSession::ask_others(const protocol::Envelope& request, double timeout,
                               const protocol::OnMachineReplies& then) {
  const bool possible = is_admitted() && round_.running && link();
  possible ? peer_requests_.ask(request, timeout, then) : then({});
}

Session::Standing SharedSession::standing() const {
  return {.attempt = part_ ? part_->assignment.attempt : round_.attempt + !round_.running,
          .restarts = round_.restarts,
          .running = round_.running,
          .spare = round_.running && !part_,
          .leads = leads_,
          .awaited = connection_.phase() == Phase::finding ? connection_.awaited() : missing_};
}

void SharedSession::leave(const Error& why, bool ends_job, std::function<void()> done) {
  lease_.ranks_ended();
  connection_.leave(why, ends_job, std::move(done));
}

void SharedSession::admitted(const Round& round) {
  round_ = round;
  if (!part_) leads_ = hosts_store();
  if (round_.running) peer_requests_.begin(round_, std::nullopt, connection_.join().host_name);
  post_offer();
}

void SharedSession::received(const StoreBody& broadcast) {
  std::visit([this](const auto& body) { handle(body); }, broadcast);
}

void SharedSession::handle(const JobAborted& aborted) {
  std::string why = aborted.why;
  if (connection_.connector().hosts_unconfirmed() && aborted.code == kExitTimeout)
    why += fmt::format(". Note that {} is not an address of this machine", cluster_.address);
  connection_.abort(Error(why, std::max(aborted.code, kExitFailure)));
}

void SharedSession::handle(const StoreClosing& closing) {
  connection_.lose_store(Error(closing.why, kExitTimeout), Loss::host_left);
}

void SharedSession::handle(const Waiting& waiting) {
  connection_.await_broadcast();
  missing_ = waiting.text;
  log::info(missing_);
}

void SharedSession::handle(const MembershipChange& change) {
  connection_.await_broadcast();
  listener_.changed(change.text);
}

void SharedSession::handle(const Notice& notice) {
  connection_.await_broadcast();
  if (takes_part() && notice.launcher != part_->assignment.index) listener_.noticed(notice);
}

void SharedSession::handle(const PeerRequest& request) {
  connection_.await_broadcast();
  link()->send_keep_alive();  // This tells the coordinator that it can erase the request.
  if (!takes_part() || request.launcher == part_->assignment.index) return;
  listener_.asked(request.request, [this, request](const protocol::Json& body) {
    peer_requests_.reply(request, body);
  });
}

void SharedSession::handle(const RoundStarted& started) {
  round_ = started.round;
  missing_.clear();
  connection_.round_started(round_);
  // Read this launcher's Assignment of ranks. A launcher that was not chosen may have none, so use
  // `create`, which unlike `get` works on a missing key.
  link()->reader().create(key::assignment(link()->token()), "none", [this](std::string_view bytes) {
    if (!is_admitted()) return;
    connection_.await_broadcast();
    const auto own = from_store_as<Assignment>(bytes);
    if (own && own->attempt == round_.attempt && !part_) return take_part(*own);
    peer_requests_.begin(round_, std::nullopt, connection_.join().host_name);
  });
}

void SharedSession::take_part(const Assignment& assignment) {
  part_ = {assignment};
  offer_.reset();
  leads_ = hosts_store();
  connection_.history() = {.round = round_, .index = assignment.index};
  lease_.ranks_started();
  peer_requests_.begin(round_, assignment.index, connection_.join().host_name);
  connection_.set_store_name(assignment.store_name);
  if (assignment.index != 0) port_ = {};  // Only rank 0's machine hosts the workers' store.
  listener_.assigned(with_own_network(assignment, connection_.join()));
}

// Only the launcher that hosts the store reads how each machine's ranks fared, and writes the
// verdict for all. If every launcher did that, the work would be quadratic.
void SharedSession::judge_for_all(const std::optional<analysis::AttemptContext>& context) {
  if (!hosts_store()) return connection_.await_broadcast();
  text::Strings keys;
  keys.reserve(round_.launchers);
  for (int index = 0; index < round_.launchers; ++index)
    keys.push_back(key::outcome(round_.attempt, index));
  link()->reader().get(keys, [=, this](const text::Strings& values) {
    if (!is_admitted()) return;
    const Outcomes outcomes = decode_outcomes(values);
    const std::string key = key::verdict(round_.attempt, context.has_value());
    if (context) {
      own_report_ = listener_.judge(outcomes, *context);
      link()->writer().set(key, encode_report(*own_report_, outcomes.size()));
      link()->post(Judged{true, own_report_->restart, own_report_->culprit});
    } else {
      link()->writer().set(key, encode_hang_warning(listener_.explain(outcomes)));
      link()->post(Judged{});
    }
    connection_.await_broadcast();
  });
}

void SharedSession::handle(const Judged& judged) {
  const auto read = [this, final = judged.final](std::string_view bytes) {
    if (!is_admitted()) return;
    if (final) {
      auto report = std::exchange(own_report_, std::nullopt);
      if (!report || report->attempt != round_.attempt) report = decode_report(bytes);
      if (!report || !report->is_verdict())
        return connection_.lose_link(kUnreadable, /*silent=*/false);
      connection_.await_broadcast();
      return accept_verdict(*report);
    }
    connection_.await_broadcast();
    const auto warning = decode_hang_warning(bytes);
    if (warning && takes_part()) listener_.hang_explained(*warning);
  };
  link()->reader().get(key::verdict(round_.attempt, judged.final), read);
}

void SharedSession::accept_verdict(const protocol::Report& report) {
  // If the attempt was judged before this launcher reported how its ranks ended, the coordinator
  // has given this launcher up for lost.
  const bool left_out = takes_part() && !part_->outcome;
  if (part_ && (left_out || part_->judged_alone) && !report.restart.goes_on)
    return connection_.abort(Error("the job has ended without this machine", kExitTimeout));
  if (left_out) return connection_.lose_link(std::string(kDropped), /*silent=*/true);
  round_.running = false;
  round_.restarts = report.restart.restarts;
  ++round_.verdicts;
  if (part_ && part_->judged_alone) return;
  if (!report.restart.goes_on) connection_.job_finished();
  part_.reset();
  offer_.reset();
  listener_.concluded(report);
}

void SharedSession::judge_alone() {
  next_turn_.start(0, [this] {
    if (connection_.phase() == Phase::over) return;
    const protocol::Report report = listener_.judge({part_->outcome}, *part_->judged_alone);
    part_.reset();
    listener_.concluded(report);
  });
}

void SharedSession::store_lost(const Error& why, Loss how) {
  const bool was_dropped = why.what() == kDropped;
  const bool interrupts = part_ && !part_->judged_alone;
  // The launcher that hosted the store is lost, so the remaining launcher with the lowest index
  // takes over its duties for the whole job, such as running --on_failure.
  if (interrupts && !was_dropped)
    leads_ = part_->assignment.index == (part_->assignment.store_index == 0 ? 1 : 0);

  analysis::AttemptContext context{round_.attempt, round_.restarts,
                                   connection_.join().max_restarts};
  const analysis::RestartDecision restart = decide_restart(analysis::Result::failed, context);
  const bool has_restart = !round_.running || restart.goes_on;
  const bool is_fixed = cluster_.fixed_launchers > 0;
  const bool replaceable =
      !is_fixed || (cluster_.fixed_launchers > cluster_.min_machines && !hosts_store());
  // If the other machines may restart without this one, its ranks must be dead by then. Schedule
  // their kill, even if that cuts short the saving of a checkpoint.
  if (has_restart && replaceable) lease_.kill_at_expiry();
  if (is_fixed || !has_restart) return connection_.abort(why);

  context.lost = was_dropped     ? connection_.join().host_name
                 : hosts_store() ? "its store"
                                 : connection_.store().name;
  if (interrupts) part_->judged_alone = context;
  if (std::exchange(round_.running, false)) round_.restarts = restart.restarts;
  remember_lost_store(how);
  missing_.clear();
  waiting_since_ = now();
  // A launcher that the coordinator gave up for lost must not become the host of a new store. The
  // job may have ended in the meantime, and a new store could start it again.
  connection_.reconnect(/*may_host=*/hosts_store() || !was_dropped);
  listener_.changed(why.what());
  if (!interrupts) return;
  if (part_->outcome) return judge_alone();
  // Tell the listener that a machine has gone, so that it stops the ranks. After Loss::silent that
  // is not needed: RankLease is about to have them killed, with a `cut_off` notice.
  if (how != Loss::silent) listener_.noticed({Notice::Kind::departed});
}

void SharedSession::remember_lost_store(Loss how) {
  History& history = connection_.history();
  const int restarts = std::max(history.round.restarts, round_.restarts);
  // Record the latest attempt. `take_part` has already done so if this launcher ran ranks in it.
  if (job_has_begun() && round_.id != history.round.id) history = {.round = round_};
  history.round.restarts = restarts;
  history.store = connection_.store().token;
  history.host_left = how == Loss::host_left;
}

}  // namespace accel::rendezvous
