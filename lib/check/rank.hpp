#pragma once

#include <functional>
#include <string>
#include <string_view>

#include <asio/io_context.hpp>

#include <accel/contract.hpp>

#include "base/os/error.hpp"
#include "base/os/process.hpp"
#include "check/runner.hpp"
#include "check/worker.hpp"

namespace accel::check {

/// This rank in the check that is under way. Whatever ends the test is thrown as an Error.
class Rank {
 public:
  explicit Rank(const Options& options);

  /// Starts a check, which may take this many times the timeout.
  void begin(std::string_view check, double timeouts = 1);
  /// Runs the loop until `done`. If the check's deadline comes first, names who is missing.
  void await(const std::function<bool()>& done);
  /// False if `deadline` comes first.
  bool await_until(double deadline, const std::function<bool()>& done);
  nlohmann::json ask(const char* what, nlohmann::json request = nlohmann::json::object());
  /// Every rank's text.
  text::Strings exchange(const std::string& text);

  /// Rank 0 prints the check's row of the table.
  void row(std::string_view result, const std::string& detail, bool on_any_rank = false);
  /// For a failure that all ranks know of. A launcher blames the first to exit, so the others give
  /// the culprit time to be that.
  [[noreturn]] void fail_for(int culprit, const std::string& problem);
  /// For one that only this rank knows of.
  [[noreturn]] void fail(const std::string& problem);

  bool is_set_up_for_gpus() const;
  /// What most often helps when ranks cannot talk.
  std::string network_fix() const;

  const Options& options;
  const Environment environment = contract::current_variables();
  contract::Identity self;
  nlohmann::json connection = nlohmann::json::object();  ///< The worker's answer to "connect".
  asio::io_context io{1};

 private:
  [[noreturn]] void time_out(const std::string& finding);

  Worker worker_;
  std::string check_;
  double began_ = 0;
  double allowed_ = 0;
  bool has_heading_ = false;
};

/// The worker's patience outlasts the deadline, whose message says more than torch's would.
inline nlohmann::json connect_request(const Options& options, const Environment& variables = {}) {
  return {{"patience", 2 * options.timeout + 10}, {"variables", variables}};
}

std::string host_name();

/// "rank 3", "ranks 1-2"
std::string name_ranks(const std::vector<int>& ranks);

}  // namespace accel::check
