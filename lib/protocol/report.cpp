#include "protocol/report.hpp"

namespace accel::protocol {

Report report_of(int exit_code, std::string text) {
  using enum analysis::Result;
  const auto result = exit_code == 0 ? succeeded : exit_code > kExitSignalBase ? stopped : failed;
  return {result, exit_code, std::move(text)};
}

Report with_fewer_ranks(Report report, std::size_t budget) {
  const auto ranks = report.details.find("ranks");
  if (ranks == report.details.end() || !ranks->is_array()) return report;
  auto end = ranks->begin();
  for (std::size_t size = 0; end != ranks->end() && size <= budget; ++end)
    size += end->dump(-1, ' ', false, Json::error_handler_t::replace).size();
  if (const auto left_out = ranks->end() - end; left_out > 0) {
    ranks->erase(end, ranks->end());
    Json& count = report.details["ranks_left_out"];
    count = from_body<std::size_t>(count).value_or(0) + left_out;
  }
  return report;
}

}  // namespace accel::protocol
