#include "supervise/journal.hpp"

#include <unistd.h>

#include <array>
#include <ctime>
#include <filesystem>
#include <utility>

#include <fmt/format.h>

#include "base/os/error.hpp"
#include "config/secrets.hpp"

namespace accel::supervise {
namespace {

std::string utc_time(double seconds_ago) {
  const std::time_t time = std::time(nullptr) - static_cast<std::time_t>(seconds_ago);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&time, &parts));
  return text.data();
}

}  // namespace

analysis::JobInfo make_card(std::string_view id, const text::Strings& command,
                            const std::string& log_folder) {
  constexpr std::size_t kIdLength = 6;
  std::error_code ignored;
  return {std::string(id.substr(0, kIdLength)), getpid(),
          command.empty() ? "accel test" : text::printable(config::masked_command(command)),
          utc_time(0),
          log_folder.empty() ? "" : std::filesystem::canonical(log_folder, ignored).string()};
}

void Journal::add(const render::Report& report) {
  verdict_ = nlohmann::json::parse(report.json);
  productive_ += report.productive;
  const auto cause = verdict_.value("cause", nlohmann::json());
  attempts_.push_back({{"attempt", report.attempt},
                       {"started", utc_time(report.seconds)},
                       {"seconds", report.seconds},
                       {"import_seconds", report.importing},
                       {"machines", verdict_["machines"]},
                       {"world_size", verdict_["world_size"]},
                       {"result", verdict_["result"]},
                       {"exit_code", report.exit_code},
                       {"cause", cause}});
  const auto judged = static_cast<std::ptrdiff_t>(std::exchange(changes_judged_, changes_.size()));
  last_changes_ = nlohmann::json(changes_.cbegin() + judged, changes_.cend());
}

void Journal::add_change(const std::string& what) {
  changes_.push_back({{"time", utc_time(0)}, {"text", what}});
}

text::Strings Journal::recent_changes() const {
  constexpr std::size_t kFew = 3;
  text::Strings lines;
  for (std::size_t at = changes_.size() - std::min(changes_.size(), kFew); at < changes_.size();
       ++at)
    lines.push_back(changes_[at].value("time", "") + " " + changes_[at].value("text", ""));
  return lines;
}

std::string Journal::advise_preloading(const render::Report& report) {
  constexpr double kWorthSaving = 1.5;
  if (report.importing < kWorthSaving || !advice_.empty()) return "";
  return advice_ = fmt::format("each restart imports for about {:.0f} s; --preload imports once",
                               report.importing);
}

void Journal::break_off(int exit_code, const std::string& why) {
  verdict_ = {{"result", exit_code > kExitSignalBase ? "stopped" : "failed"},
              {"exit_code", exit_code},
              {"seconds", seconds()},
              {"text", why},
              {"cause", nullptr},
              {"ranks", nlohmann::json::array()}};
}

std::string Journal::report(bool final) const { return render(attempts_, changes_, final); }

std::string Journal::attempt_report(bool final) const {
  return render(nlohmann::json::array({attempts_.back()}), last_changes_, final);
}

bool Journal::is_report_due() const {
  constexpr double kBytesPerAttempt = 16 << 10, kBytesPerSecond = 16 << 10;
  const double allowed =
      kBytesPerAttempt * static_cast<double>(attempts_.size()) + kBytesPerSecond * seconds();
  return attempts_written_ < attempts_.size() && static_cast<double>(bytes_written_) <= allowed;
}

std::string Journal::take_report(bool final) {
  std::string text = report(final);
  attempts_written_ = attempts_.size();
  bytes_written_ += text.size();
  return text;
}

std::string Journal::render(const nlohmann::json& attempts, const nlohmann::json& changes,
                            bool final) const {
  nlohmann::json report = verdict_;
  report.update({{"id", card_.id},
                 {"command", card_.command},
                 {"started", card_.started},
                 {"total_seconds", seconds()},
                 {"productive", std::min(1.0, productive_ / seconds())},
                 {"attempts", attempts},
                 {"changes", changes},
                 {"final", final}});
  if (!advice_.empty()) report["advice"] = advice_;
  return report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace accel::supervise
