#include "supervise/output/run_files.hpp"

#include <filesystem>

#include "render/report_json.hpp"
#include "support/catch.hpp"

namespace accel::supervise {
namespace {

std::size_t bytes_written_for(int attempts) {
  const config::OutputOptions output{.log_dir = "/tmp/accel-test-" + text::random_token()};
  Logs logs(output, "job", /*wanted=*/true, {});
  job::Recorder recorder("0000000a", {}, std::nullopt, {{}, {}});
  RunFiles files(recorder, logs);
  const std::string path = logs.folder() + "/report.json";
  std::size_t bytes = 0;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    recorder.add(job::MembershipChanged{"a machine has arrived"});
    recorder.add(
        job::AttemptEnded{{.attempt = attempt, .details = {{"cause", std::string(300, 'x')}}}});
    bytes += render::attempt_report_json(recorder.record(), /*final=*/false).size();
    if (attempt < 20) CHECK(files.is_report_due());
    if (!files.is_report_due()) continue;
    files.write_report(/*final=*/false);
    bytes += std::filesystem::file_size(path);
  }
  files.write_report(/*final=*/true);
  const auto last = nlohmann::json::parse(read_file(path, 64 << 20).value());
  CHECK(std::ssize(last["attempts"]) == attempts);
  CHECK(std::ssize(last["changes"]) == attempts);
  std::filesystem::remove_all(output.log_dir);
  return bytes;
}

TEST_CASE("the bytes written for reports grow linearly with the attempts") {
  CHECK(bytes_written_for(800) < 3 * bytes_written_for(400));
}

}  // namespace
}  // namespace accel::supervise
