#include "analysis/failed_waits.hpp"

#include <algorithm>
#include <optional>

#include "base/text.hpp"

namespace accel::analysis {
namespace {

std::string between(std::string_view text, std::string_view start, std::string_view ends) {
  const std::size_t at = text.find(start);
  if (at == text.npos) return "";
  text.remove_prefix(at + start.size());
  return std::string(text.substr(0, text.find_first_of(ends)));
}

/// Under TORCH_DISTRIBUTED_DEBUG=DETAIL, each rank's error describes its own call first.
std::optional<Wait> checked_call(const RankOutcome& rank) {
  const std::string call = between(rank.words.text, "CollectiveFingerPrint(", ")");
  if (call.empty()) return std::nullopt;
  std::string kind = text::lower(text::trim(between(call, "OpType=", ","), "_"));
  if (kind.starts_with("all") && kind != "alltoall") kind.insert(3, "_");
  const std::string type = between(call, "TensorDtypes=", ",");
  const auto number = text::to_integer(between(call, "SequenceNumber=", ",O"));
  return Wait{kind, type.empty() ? "" : type + "[" + between(call, "TensorShape=[", "]") + "]",
              rank.position.site, number.value_or(0) + 1};
}

double elements_of(const Wait* wait) {
  double product = 1;
  for (const std::string& size : text::split(between(wait->shapes, "[", "]"), ", ")) {
    product *= text::to_number(size).value_or(1);
  }
  return product;
}

/// Gloo aborts the rank that is sent more than it has room for, which need not be the odd one.
std::optional<Wait> aborted_call(const RankOutcome& rank, const std::vector<const Wait*>& others) {
  if (others.empty()) return std::nullopt;
  const auto [smallest, largest] = std::ranges::minmax(others, {}, elements_of);
  Wait wait = *smallest;
  if (smallest->shapes == largest->shapes) wait.shapes = "of a smaller tensor";
  wait.site = rank.position.site;
  return wait;
}

/// Rank 0 cannot listen for the others where one of them, taking itself for rank 0, already does.
void excuse_true_rank_zero(std::vector<Outcome>& machines) {
  for (Outcome& machine : machines) {
    const auto zero = std::ranges::find(machine.ranks, 0, &RankOutcome::rank);
    const bool has_double = std::ranges::any_of(machine.ranks, [](const RankOutcome& rank) {
      return rank.rank != 0 && rank.position.claimed_rank == 0;
    });
    if (has_double && zero != machine.ranks.end() &&
        text::contains(zero->words.text, "has failed to listen")) {
      zero->words.trouble = Trouble::displaced;
    }
  }
}

/// A process closes its connections before its exit is seen. So a rank that was found running when
/// another lost its connection, and showed nothing of itself, may have been on its way out.
void note_early_leavers(std::vector<Outcome>& machines) {
  constexpr double kTimeToExit = 2;
  std::optional<double> lost_at;
  for (const Outcome& machine : machines) {
    for (const RankOutcome& rank : machine.ranks) {
      if (rank.status.ok() || rank.words.trouble != Trouble::lost_peer) continue;
      lost_at = std::min(lost_at.value_or(rank.ended), rank.ended);
    }
  }
  for (Outcome& machine : machines) {
    for (RankOutcome& rank : machine.ranks) {
      const bool unseen = rank.position.site.empty() && rank.position.waits.empty();
      if (lost_at && unseen && rank.status.ok() && !rank.signalled &&
          rank.ended < *lost_at + kTimeToExit) {
        rank.position.state = '?';
      }
    }
  }
}

}  // namespace

void infer_waits(std::vector<Outcome>& machines) {
  excuse_true_rank_zero(machines);
  note_early_leavers(machines);
  std::vector<RankOutcome*> failed;
  std::vector<const Wait*> recorded;
  bool timed_out = false;
  for (Outcome& machine : machines) {
    for (RankOutcome& rank : machine.ranks) {
      const std::vector<Wait>& waits = rank.position.waits;
      if (!waits.empty() && waits.front().number > 0) recorded.push_back(&waits.front());
      if (!rank.status.ok() && is_consequence(rank)) failed.push_back(&rank);
      timed_out |= rank.words.trouble == Trouble::timeout;
    }
  }
  for (RankOutcome* rank : failed) {
    RankSnapshot& position = rank->position;
    const Trouble trouble = rank->words.trouble;
    if (const auto call = checked_call(*rank)) {
      position.waits.assign(1, *call);
      position.entered = {{"", call->number}};
    }
    // A rank that was busy when the others gave up on it fails only later, for their absence.
    const bool was_late = timed_out && position.state != '?' && !position.site.empty();
    if (!position.waits.empty() || was_late) continue;
    const auto call = trouble == Trouble::mismatch ? aborted_call(*rank, recorded) : std::nullopt;
    position.waits.push_back(
        call.value_or(Wait{.kind = kUnknownCollective, .site = position.site}));
    if (call) position.entered[call->group] = call->number;
  }
}

}  // namespace accel::analysis
