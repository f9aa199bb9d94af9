#include "rendezvous/coordinator/admissions.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "rendezvous/coordinator/membership.hpp"
#include "rendezvous/program.hpp"
#include "rendezvous/store/keys.hpp"

namespace accel::rendezvous {

using Phase = CoordinatedJob::Phase;

void Admissions::handle(const std::string& token, const Join& join) {
  const Join& settings = job_.settings;
  const bool same_run = join.run_id == settings.run_id;
  // A survivor is a launcher that knows the job from an earlier store. If the host of this new
  // store refuses to start, survivors are not aborted with it, and wait for another replacement.
  const bool is_survivor = aborted_by_refusal_ && join.history.round.attempt >= 0;
  // A latecomer is admitted only so that it reads why the job was aborted.
  if (same_run && aborted_early() && !is_survivor) return admit(token, join);
  // If the job is over, do not answer the Join. When this store closes, the launcher connects again
  // and finds the next store.
  if (job_.phase == Phase::over) return;
  if (!same_run) {
    return turn_away(token, fmt::format("that endpoint belongs to the job '{}', not '{}'; check "
                                        "--rdzv_id, or give this job another port",
                                        settings.run_id, join.run_id));
  }
  if (Launcher* former = job_.launchers.find(join.former_token)) {
    departures_.remove_reconnected(*former);
    if (job_.phase == Phase::over) return;
  }
  if (!join.refusal.empty()) return handle_refusal(token, join);
  if (const auto mismatch = program_mismatch(settings, join)) {
    const bool has_enough = job_.launchers.size() >= settings.min_machines;
    return has_enough ? turn_away(token, *mismatch) : handle_conflict(token, join, *mismatch);
  }
  if (const auto mismatch = settings_mismatch(settings, join))
    return handle_conflict(token, join, *mismatch);
  if (is_spare_of_another_job(join)) {
    return turn_away(
        token,
        fmt::format("the job there already has all its machines, and runs {} with other arguments, "
                    "variables or working directory. Give this job another port or, if this "
                    "launcher is meant as a spare, give all the job's launchers the same --rdzv_id",
                    settings.program.name));
  }
  join.c10d ? admit(token, join) : claim_machine_rank(token, join);
}

void Admissions::claim_machine_rank(const std::string& token, const Join& join) {
  const Join& settings = job_.settings;
  if (join.requested_index >= settings.max_launchers) {
    return handle_conflict(token, join,
                           fmt::format("{} is beyond the job's {}", name_of(join),
                                       text::count(settings.max_launchers, unit_of(settings))));
  }
  Launcher* holder = job_.launchers.holder_of(join.requested_index);
  if (!holder) return admit(token, join);
  // Another launcher holds this machine rank, but it may have died unnoticed, and this may be its
  // replacement. So keep the Join until the holder sends a message or is lost. Only one Join waits
  // for each machine rank.
  reject_duplicate(*holder);
  job_.launchers.set_duplicate(*holder, StoreMessage{join, token});
  if (holder->token == job_.host_token || job_.phase == Phase::over) reject_duplicate(*holder);
}

void Admissions::reject_duplicate(Launcher& holder) {
  if (!holder.duplicate) return;
  const StoreMessage duplicate = job_.launchers.set_duplicate(holder, std::nullopt).value();
  const auto& join = std::get<Join>(duplicate.body);
  const std::string why =
      job_.has_started_attempt
          ? "the job there already has all its machines; check num_machines, or give this job "
            "another port"
          : fmt::format(
                "two launchers claim machine_rank {}, on {} and on {}; give each machine its own "
                "--machine_rank, from 0 to {}, or use --rdzv_backend c10d",
                join.requested_index, holder.join.host_name, join.host_name,
                job_.settings.max_launchers - 1);
  handle_conflict(duplicate.from, join, why);
}

bool Admissions::awaits_latecomers() const {
  // Wait longer if the job was aborted because a launcher refused to start. A refusal comes at
  // once, while the other launchers may still be probing their machines.
  const double seconds = !aborted_by_refusal_ ? 0.5 : job_.settings.fixed_launchers > 0 ? 10 : 2;
  return aborted_early() && job_.now < *job_.aborted_at + seconds;
}

bool Admissions::aborted_early() const {
  return job_.aborted_at && !job_.has_begun() && job_.arrivals < job_.settings.max_launchers;
}

// True if `join` would only be a spare (a standby for a full job), and its command differs from
// that of a launcher in the job. Machines that run ranks may differ in that, but a spare may never
// run, and would then report the success of a job other than the one that the user started it for.
bool Admissions::is_spare_of_another_job(const Join& join) const {
  const Join& settings = job_.settings;
  const bool known_to_belong =
      has_run_id(settings) || settings.fixed_launchers > 0 || join.history.index >= 0;
  if (!join.c10d || known_to_belong || job_.launchers.size() < settings.max_launchers) return false;
  const auto differs = [&](const Launcher& each) {
    return !is_same_command(each.join.program, join.program);
  };
  return job_.launchers.count_fit() >= settings.max_launchers &&
         std::ranges::any_of(job_.launchers, differs);
}

void Admissions::admit(const std::string& token, const Join& join) {
  log::debug("admitting " + name_of(join));
  Launcher& launcher = job_.launchers.add(token, join, job_.now);
  ++job_.arrivals;
  apply_history(launcher);
  // In an aborted job, the last broadcast is the JobAborted, which the launcher must read.
  launcher.next_broadcast = job_.broadcaster.count() - (job_.aborted_at ? 1 : 0);
  job_.broadcaster.put(key::admission(token), Admission{.next_broadcast = launcher.next_broadcast,
                                                        .heartbeat_timeout = job_.heartbeat_timeout,
                                                        .round = job_.round});
}

void Admissions::turn_away(const std::string& token, const std::string& why) {
  job_.broadcaster.put(key::admission(token), Admission{.refusal = why});
}

void Admissions::handle_conflict(const std::string& token, const Join& join,
                                 const std::string& why) {
  if (job_.has_begun()) return turn_away(token, why);
  job_.abort({kExitUsage, why});
  admit(token, join);
}

void Admissions::handle_refusal(const std::string& token, const Join& join) {
  const std::string why = fmt::format("{} refused to start: {}", name_of(join), join.refusal);
  const int fixed = job_.settings.fixed_launchers;
  const bool others_suffice =
      fixed > 0 ? fixed - ++refusals_ >= job_.settings.min_machines : job_.may_leave();
  if (token != job_.host_token && (job_.has_begun() || others_suffice)) {
    if (fixed > 0) ++job_.arrivals;
    job_.broadcaster.add_change(why);
    return turn_away(token, why);
  }
  aborted_by_refusal_ = true;
  job_.abort({std::max(join.refusal_code, kExitFailure), why});
  admit(token, join);
}

void Admissions::apply_history(Launcher& launcher) {
  const History& past = launcher.join.history;
  // The next attempt waits for a returning launcher, whose ranks may still be ending. It also waits
  // for each of a fixed number of launchers, because no other launcher can come in its place.
  if (past.round.attempt >= 0 || job_.settings.fixed_launchers > 0)
    job_.launchers.set_state(launcher, Launcher::State::expected);
  if (past.round.attempt < 0) return;
  if (past.store != job_.host_token) continue_job(launcher);
  const RankGroup group{past.round.id, past.index};
  if (past.index >= 0) job_.fence.remove(group);
  if (past.ranks_run) launcher.ranks = group;
}

void Admissions::continue_job(Launcher& survivor) {
  const History& past = survivor.join.history;
  Round& round = job_.round;
  round.restarts = std::max(round.restarts, past.round.restarts);
  if (job_.has_started_attempt || past.round.attempt < round.attempt) return;
  if (!job_.has_begun()) {
    job_.broadcaster.add_change(name_of(job_.settings) +
                                " now hosts the rendezvous store, and the job continues");
  }
  round.job_id = past.round.job_id;
  round.id = past.round.id;
  round.attempt = past.round.attempt;
  round.launchers = std::min(past.round.launchers, job_.settings.max_launchers);
  round.store_index = past.round.store_index;
  // The previous store's host may still be alive, so delay the next attempt by three heartbeats. It
  // needs those to see that the endpoint now leads to another machine, and to kill its ranks.
  const double host_needs = 3 * protocol::keep_alive_interval(job_.heartbeat_timeout);
  job_.fence.inherit(round, job_.now + job_.heartbeat_timeout,
                     past.host_left ? 0 : job_.now + host_needs);
  survivor.index = past.index;
  if (past.index >= 0) survivor.last_attempt = past.round.attempt;
}

}  // namespace accel::rendezvous
