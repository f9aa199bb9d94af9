// Implements MetricsLog.
#include <chrono>

#include <nlohmann/json.hpp>

#include <accel/accelerator.hpp>
#include <accel/metrics_log.hpp>

#include "process/system.hpp"

namespace accel {

MetricsLog::MetricsLog(const Accelerator& accelerator, std::filesystem::path path)
    : path_(std::move(path)) {
  if (!accelerator.is_main()) return;
  if (path_.has_parent_path()) std::filesystem::create_directories(path_.parent_path());
  file_.open(path_, std::ios::app);
  if (!file_) throw_errno("cannot open the metrics log " + path_.string());
}

void MetricsLog::write(std::int64_t step, const std::map<std::string, double>& values) {
  if (!file_.is_open()) return;
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  nlohmann::ordered_json line{{"step", step}, {"time", now.count()}};
  for (const auto& [name, value] : values) line[name] = value;
  file_ << line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n" << std::flush;
  if (file_) return;
  const std::string cause = std::generic_category().message(errno);
  detail::notice("the metrics log " + path_.string() + " ends here: " + cause);
  file_.close();
}

}  // namespace accel
