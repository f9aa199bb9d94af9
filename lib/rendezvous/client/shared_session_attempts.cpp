// What a launcher says and hears through the store, from its offer to the verdict.
#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "protocol/texts.hpp"
#include "rendezvous/client/shared_session.hpp"

namespace accel::rendezvous {
namespace {

/// Returns the body of an envelope that another launcher has left in the store, or null.
protocol::Json body_in(std::string_view bytes) {
  return protocol::printable(protocol::decode(bytes).value_or(protocol::Envelope{}).body);
}

/// Every launcher reads the report, so the more launchers there are, the fewer ranks it lists.
std::string encode_for_all(const protocol::Report& report, std::size_t launchers) {
  const std::size_t budget = std::clamp<std::size_t>((8 << 20) / launchers, 8 << 10, 256 << 10);
  return protocol::encode(wrap(with_fewer_ranks(report, budget)));
}

}  // namespace

void SharedSession::offer(const std::string& fault) {
  const auto make = [this, fault] {
    offer_ = fault;
    port_ = reserve_port(0).value();
    post_offer();
  };
  if (round_.attempt < 0 || phase_ != Phase::admitted) return make();
  // A host that cannot even look its name up may be the one that is cut off.
  connector_.verify([this, make](StoreConnector::Leads leads) {
    if (leads != StoreConnector::Leads::here && phase_ == Phase::admitted) give_way();
    if (phase_ != Phase::over) make();
  });
}

void SharedSession::post_offer() {
  if (phase_ != Phase::admitted || !link_ || !offer_) return;
  link_->post(Ready{.port = port_.number,
                    .timeout = options_.machines.join_timeout.value - (now() - asked_at_),
                    .verdicts = round_.verdicts,
                    .fault = *offer_});
}

void SharedSession::announce(const Notice& notice) {
  if (takes_part() && link_) link_->post(notice);
}

void SharedSession::conclude(const analysis::Outcome& outcome) {
  ranks_ended();
  if (!part_ || phase_ == Phase::over) return;
  part_->outcome = outcome;
  part_->orphaned ? judge_alone() : publish(outcome, Concluded{});
}

void SharedSession::publish(const analysis::Outcome& outcome, const Body& kind) {
  if (!takes_part() || !link_) return;
  link_->writer().set(key::outcome(round_.attempt, part_->place.index),
                      protocol::encode({"outcome", 0, analysis::trimmed(outcome)})
                          .substr(0, StoreClient::kLargestValue));
  link_->post(kind);
}

void SharedSession::ask_others(const protocol::Envelope& request, double timeout,
                               const protocol::OnMachineReplies& then) {
  const bool possible = phase_ == Phase::admitted && round_.running && link_;
  possible ? inquiries_.ask(request, timeout, then) : then({});
}

// The listener may leave when it is called, so each `take` waits for the next before it does so.
void SharedSession::follow_broadcasts() {
  link_->await_broadcast(next_broadcast_++, [this](std::string_view bytes) {
    if (phase_ != Phase::admitted) return;
    // A broadcast is erased unread only for a launcher that is no longer in the job.
    if (bytes.empty()) return lose_link(std::string(kDropped), /*silent=*/true);
    const auto message = decode(bytes);
    if (!message) return lose_link(kGarbled, /*silent=*/false);
    std::visit([this](const auto& body) { take(body); }, message->body);
  });
}

void SharedSession::take(const End& end) {
  if (end.only_store) return lose_store(Error(end.why, kExitTimeout), Loss::host_left);
  std::string why = end.why;
  if (connector_.hosts_blindly() && end.code == kExitTimeout)
    why += fmt::format(". Note that {} is not an address of this machine", cluster_.address);
  break_with(Error(why, std::max(end.code, kExitFailure)));
}

void SharedSession::take(const Waiting& waiting) {
  follow_broadcasts();
  log::info(missing_ = waiting.text);
}

void SharedSession::take(const Change& change) {
  follow_broadcasts();
  listener_.changed(change.text);
}

void SharedSession::take(const Notice& notice) {
  follow_broadcasts();
  if (takes_part() && notice.launcher != part_->place.index) listener_.noticed(notice);
}

void SharedSession::take(const Question& question) {
  follow_broadcasts();
  link_->show_life();  // The coordinator can erase the question once all have read it.
  if (!takes_part() || question.launcher == part_->place.index) return;
  listener_.asked(question.request, [this, question](const protocol::Json& answer) {
    inquiries_.answer(question, answer);
  });
}

void SharedSession::take(const Met& met) {
  round_ = met.round;
  listener_.identified(hello_.record_id = round_.record_id);
  missing_.clear();
  connector_.trust_address();
  link_->reader().create(key::place(token_), "none", [this](std::string_view bytes) {
    if (phase_ != Phase::admitted) return;
    follow_broadcasts();
    const auto place = decode_as<Place>(bytes);
    if (place && place->attempt == round_.attempt && !part_) return take_place(*place);
    inquiries_.begin(round_, std::nullopt, hello_.host_name);
  });
}

void SharedSession::take_place(Place place) {
  part_ = {place};
  offer_.reset();
  leads_ = connector_.hosts();
  hello_.history = {.round = round_, .seat = place.index};
  ranks_run_ = true;
  inquiries_.begin(round_, place.index, hello_.host_name);
  store_.name = place.store_name;
  if (place.index != 0) port_ = {};

  std::string own = hello_.address;
  if (!hello_.chosen && !place.outside_address.empty()) {
    own = is_local(place.outside_dialled) ? place.outside_dialled
                                          : address_towards(place.outside_address).value_or(own);
  }
  auto interface = interface_of(own);
  if (!interface) interface = interface_of(address_towards(hello_.dialled).value_or(""));
  if (place.master_addr.empty()) place.master_addr = own;
  if (place.machines > 1) place.interface = interface.value_or("");
  listener_.assigned(place);
}

void SharedSession::take(const Shared& /*shared*/) { judge_for_all(std::nullopt); }

void SharedSession::take(const Concluded& concluded) { judge_for_all(concluded.circumstances); }

// Only the store's host reads the outcomes, or the work would be quadratic.
void SharedSession::judge_for_all(const std::optional<AttemptContext>& circumstances) {
  if (!connector_.hosts()) return follow_broadcasts();
  text::Strings keys;
  keys.reserve(round_.launchers);
  for (int seat = 0; seat < round_.launchers; ++seat)
    keys.push_back(key::outcome(round_.attempt, seat));
  link_->reader().get(keys, [=, this](const text::Strings& values) {
    if (phase_ != Phase::admitted) return;
    Outcomes outcomes(values.size());
    for (std::size_t index = 0; index < values.size(); ++index) {
      const bool is_lost = values[index].empty() || values[index] == encode({Vanished{}});
      if (!is_lost) outcomes[index] = analysis::read_outcome(body_in(values[index]));
    }
    const std::string key = key::verdict(round_.attempt, circumstances.has_value());
    if (circumstances) {
      own_report_ = listener_.judge(outcomes, *circumstances);
      link_->writer().set(key, encode_for_all(*own_report_, values.size()));
      link_->post(Judged{true, own_report_->restart, own_report_->culprit});
    } else {
      link_->writer().set(key, protocol::encode(wrap(listener_.explain(outcomes))));
      link_->post(Judged{});
    }
    follow_broadcasts();
  });
}

void SharedSession::take(const Judged& judged) {
  const auto read = [this, judged](std::string_view bytes) {
    if (phase_ != Phase::admitted) return;
    if (judged.final) {
      auto report = std::exchange(own_report_, std::nullopt);
      if (!report || report->attempt != round_.attempt)
        report = protocol::from_body<protocol::Report>(body_in(bytes));
      if (!report || !report->is_verdict()) return lose_link(kGarbled, /*silent=*/false);
      follow_broadcasts();
      return take_verdict(*report);
    }
    follow_broadcasts();
    const auto warning = protocol::from_body<protocol::HangWarning>(body_in(bytes));
    if (warning && takes_part()) listener_.hang_explained(*warning);
  };
  link_->reader().get(key::verdict(round_.attempt, judged.final), read);
}

void SharedSession::take_verdict(const protocol::Report& report) {
  const bool left_out = takes_part() && !part_->outcome;
  if (part_ && (left_out || part_->orphaned) && !report.restart.goes_on)
    return break_with(Error("the job has ended without this machine", kExitTimeout));
  if (left_out) return lose_link(std::string(kDropped), /*silent=*/true);
  round_.running = false;
  round_.restarts = report.restart.restarts;
  ++round_.verdicts;
  if (part_ && part_->orphaned) return;
  if (!report.restart.goes_on) phase_ = Phase::finished;
  part_.reset();
  offer_.reset();
  listener_.concluded(report);
}

void SharedSession::judge_alone() {
  next_turn_.start(0, [this] {
    const protocol::Report report = listener_.judge({*part_->outcome}, *part_->orphaned);
    part_.reset();
    listener_.concluded(report);
  });
}

}  // namespace accel::rendezvous
