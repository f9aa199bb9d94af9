#include "rendezvous/coordinator/running_attempt.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "rendezvous/store/keys.hpp"

namespace accel::rendezvous {

using Phase = CoordinatedJob::Phase;
void RunningAttempt::begin() {
  job_.phase = Phase::running;
  state_ = RoundState(job_.round.launchers);
  context_ = {job_.round.attempt, job_.round.restarts, job_.settings.max_restarts};
}

void RunningAttempt::handle(Launcher& sender, const Notice& notice) {
  if (!job_.is_running(sender)) return;
  if (notice.kind != Notice::Kind::idle)
    return broadcast_once({notice.kind, notice.signal, sender.index});
  state_.set_idleness(sender.index, notice.idleness);
  review();
}

void RunningAttempt::handle(Launcher& /*sender*/, const PeerRequest& request) {
  if (job_.phase == Phase::running) job_.broadcaster.broadcast(request);
}

void RunningAttempt::handle(Launcher& sender, const OutcomeShared& /*shared*/) {
  if (job_.is_running(sender) && state_.share(sender.index))
    job_.broadcaster.broadcast(AllShared{});
}

void RunningAttempt::handle(Launcher& sender, const Concluded& /*concluded*/) {
  if (!job_.is_running(sender)) return;
  sender.ranks.reset();
  if (state_.conclude(sender.index)) review();
}

bool RunningAttempt::handle(Launcher& sender, const Judged& judged) {
  if (sender.token != job_.host_token) return false;
  if (job_.phase != (judged.final ? Phase::judging : Phase::running)) return false;
  job_.broadcaster.broadcast(judged);
  if (!judged.final) return false;

  job_.phase = judged.restart.goes_on ? Phase::rendezvous : Phase::over;
  job_.round.running = false;
  job_.round.restarts = std::max(job_.round.restarts, judged.restart.restarts);
  ++job_.round.verdicts;
  for (Launcher& each : job_.launchers) {
    if (job_.is_member(each))
      each.failures_caused = each.index == judged.culprit ? each.failures_caused + 1 : 0;
    // Make the next attempt wait for a new Offer from each launcher that stood by as a spare. Do
    // not wait for one that failed its health check, which may take the whole --hook_timeout only
    // to fail again.
    if (each.state == Launcher::State::ready)
      job_.launchers.set_state(each, Launcher::State::expected);
  }
  return true;
}

bool RunningAttempt::write_off(const Launcher& launcher) {
  if (!job_.is_running(launcher) || !state_.conclude(launcher.index)) return false;
  lost_.push_back(job_.name(launcher));
  job_.broadcaster.put(key::outcome(job_.round.attempt, launcher.index), Disconnected{});
  return true;
}

void RunningAttempt::interrupt() {
  broadcast_once({Notice::Kind::departed});
  review();
}

bool RunningAttempt::has_restart_left() const {
  return decide_restart(analysis::Result::failed, context_).goes_on;
}

void RunningAttempt::take_in_arrivals() {
  if (job_.launchers.ready() == 0 || context_.regrouped) return;
  const bool has_room = job_.round.launchers < job_.settings.max_launchers;
  if (has_room && (!state_.is_undisturbed() || job_.now < regroup_at_)) return;
  text::Strings names;
  for (Launcher& each : job_.launchers) {
    if (each.state != Launcher::State::ready) continue;
    if (has_room || !std::exchange(each.announced_as_spare, true)) names.push_back(job_.name(each));
  }
  if (names.empty()) return;
  const char* consequence = has_room            ? "the ranks stop, and start again on more machines"
                            : names.size() == 1 ? "it waits as a spare"
                                                : "they wait as spares";
  job_.broadcaster.add_change(fmt::format("{} arrived; {}", text::list(names), consequence));
  if (!has_room) return;
  context_.regrouped = true;
  job_.broadcaster.flush_changes();
  broadcast_once({Notice::Kind::regroup});
}

void RunningAttempt::back_off_unless_grown(int next_launchers) {
  constexpr double kFirstPause = 15, kLongestPause = 600;
  if (!context_.regrouped) return;
  const bool grows = next_launchers > job_.round.launchers;
  regroup_pause_ = grows ? 0 : std::clamp(2 * regroup_pause_, kFirstPause, kLongestPause);
  regroup_at_ = job_.now + regroup_pause_;
  if (grows) return;
  job_.broadcaster.add_change(fmt::format(
      "the job stopped to add a machine but did not grow, so it accepts no new machines for {}",
      text::duration(regroup_pause_)));
}

void RunningAttempt::broadcast_once(const Notice& notice) {
  if (state_.add_notice(notice)) job_.broadcaster.broadcast(notice);
}

void RunningAttempt::review() {
  if (const auto idleness = state_.new_idleness())
    job_.broadcaster.broadcast(Notice{.kind = Notice::Kind::idle, .idleness = *idleness});
  if (!state_.all_concluded()) return;
  job_.phase = Phase::judging;
  context_.lost = text::list(std::exchange(lost_, {}));
  context_.may_leave = job_.may_leave();
  job_.broadcaster.flush_changes();
  job_.broadcaster.broadcast(AllConcluded{context_});
}

}  // namespace accel::rendezvous
