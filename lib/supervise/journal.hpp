#pragma once

#include <string>
#include <vector>

#include "base/events.hpp"
#include "base/text.hpp"
#include "diagnose/report.hpp"
#include "diagnose/status.hpp"

namespace accel::supervise {

/// The job's card. `id` is shortened, and the command's secrets are masked.
diagnose::JobCard make_card(std::string_view id, const text::Strings& command,
                            const std::string& log_folder);

/// The job's history over its attempts, which report.json adds to the last verdict.
class Journal {
 public:
  explicit Journal(diagnose::JobCard card) : card_(std::move(card)) {}

  const diagnose::JobCard& card() const { return card_; }
  double seconds() const { return now() - began_; }
  /// The seconds of progress in the attempts that have ended.
  double productive() const { return productive_; }

  void add(const diagnose::Report& report);
  /// Notes that machines have come, gone or sit out.
  void add_change(const std::string& what);
  /// The last few, each with its time.
  text::Strings recent_changes() const;
  /// What --preload would spare the restart that follows `report`. Empty if that is little, or if
  /// it has been said.
  std::string advise_preloading(const diagnose::Report& report);
  /// The job ends for a reason that is no attempt's verdict, such as a lost machine.
  void break_off(int exit_code, const std::string& why);
  /// `final` says that no attempt follows.
  std::string report(bool final) const;

 private:
  diagnose::JobCard card_;
  double began_ = now();
  double productive_ = 0;
  std::string advice_;
  nlohmann::json verdict_;
  nlohmann::json attempts_ = nlohmann::json::array();
  nlohmann::json changes_ = nlohmann::json::array();
};

}  // namespace accel::supervise
