#include "supervise/journal.hpp"

#include "support/catch.hpp"

namespace accel::supervise {
namespace {

std::size_t bytes_written_for(int attempts) {
  Journal journal({});
  render::Report report = render::judge({{.ranks = {{.status = {.code = 1}}}}});
  std::size_t bytes = 0;
  for (; report.attempt < attempts; ++report.attempt) {
    journal.add_change("a machine has arrived");
    journal.add(report);
    bytes += journal.attempt_report(/*final=*/false).size();
    if (report.attempt < 20) CHECK(journal.is_report_due());
    if (journal.is_report_due()) bytes += journal.take_report(/*final=*/false).size();
  }
  const auto last = nlohmann::json::parse(journal.take_report(/*final=*/true));
  CHECK(std::ssize(last["attempts"]) == attempts);
  CHECK(std::ssize(last["changes"]) == attempts);
  return bytes;
}

TEST_CASE("the bytes written for reports grow linearly with the attempts") {
  CHECK(bytes_written_for(800) < 3 * bytes_written_for(400));
}

}  // namespace
}  // namespace accel::supervise
