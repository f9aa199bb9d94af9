#pragma once

#include <string>
#include <vector>

#include "analysis/status.hpp"
#include "base/events.hpp"
#include "base/text.hpp"
#include "render/report.hpp"

namespace accel::supervise {

/// The job's card. `id` is shortened, and the command's secrets are masked.
analysis::JobInfo make_card(std::string_view id, const text::Strings& command,
                            const std::string& log_folder);

/// The job's history over its attempts, which report.json adds to the last verdict.
class Journal {
 public:
  explicit Journal(analysis::JobInfo card) : card_(std::move(card)) {}

  const analysis::JobInfo& card() const { return card_; }
  double seconds() const { return now() - began_; }
  /// The seconds of progress in the attempts that have ended.
  double productive() const { return productive_; }

  /// Whether the last attempt was stopped only so that machines could join.
  bool has_regrouped() const {
    return verdict_.is_object() && verdict_.value("result", "") == "regrouped";
  }

  void add(const render::Report& report);
  /// Notes that machines have come, gone or sit out.
  void add_change(const std::string& what);
  /// The last few, each with its time.
  text::Strings recent_changes() const;
  /// What --preload would spare the restart that follows `report`. Empty if that is little, or if
  /// it has been said.
  std::string advise_preloading(const render::Report& report);
  /// The job ends for a reason that is no attempt's verdict, such as a lost machine.
  void break_off(int exit_code, const std::string& why);
  /// `final` says that no attempt follows.
  std::string report(bool final) const;
  /// The same with only the last attempt, and the changes that led to it, as its history.
  std::string attempt_report(bool final) const;

  /// Whether the report on disk is out of date and may be written again. The history grows with
  /// each attempt, so after many quick restarts it is written less often than it changes.
  bool is_report_due() const;
  /// Gives `report`, and counts it as written.
  std::string take_report(bool final);

 private:
  std::string render(const nlohmann::json& attempts, const nlohmann::json& changes,
                     bool final) const;

  analysis::JobInfo card_;
  double began_ = now();
  double productive_ = 0;
  std::string advice_;
  nlohmann::json verdict_;
  nlohmann::json attempts_ = nlohmann::json::array();
  nlohmann::json changes_ = nlohmann::json::array();
  nlohmann::json last_changes_ =
      nlohmann::json::array();  ///< Those that the last verdict followed.
  std::size_t changes_judged_ = 0;
  std::size_t attempts_written_ = 0;
  std::size_t bytes_written_ = 0;
};

}  // namespace accel::supervise
