// What every check of `accel test` uses on one rank: sending requests to the process that runs
// torch (the worker), enforcing deadlines, failing, and printing the table of results.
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

/// Runs one check at a time on this rank. A failure or a timeout is thrown as an Error, which ends
/// the test.
class Rank {
 public:
  explicit Rank(const Options& options);

  /// Starts a check, whose deadline is `timeouts` times the --timeout from now.
  void begin(std::string_view check, double timeouts = 1);
  /// Runs the event loop until `done` returns true. If the check's deadline comes first, throws an
  /// Error that names the ranks which are missing.
  void await(const std::function<bool()>& done);
  /// Runs the event loop until `done` returns true. Returns false if `deadline` comes first.
  bool await_until(double deadline, const std::function<bool()>& done);
  /// Sends the request `what` to the worker, and returns its answer. An error fails the check.
  nlohmann::json ask(const char* what, nlohmann::json request = nlohmann::json::object());
  /// Sends `text` to all ranks, and returns the text of each rank in the order of the ranks.
  text::Strings exchange(const std::string& text);
  /// Waits until all ranks have come here, so that rank 0 can print its row, and then disconnects.
  /// Errors are ignored: the failed rank may have exited, and the launcher be stopping this one.
  void disconnect_after_failure();

  /// Prints the current check's name, `result` and `detail` as one row of the results that `accel
  /// test` shows. Only rank 0 prints, unless `on_any_rank` is set.
  void row(std::string_view result, const std::string& detail, bool on_any_rank = false);
  /// Fails the check for a problem that all ranks know of. A launcher blames the rank that exits
  /// first, so every rank except `culprit` waits before it throws.
  [[noreturn]] void fail_for(int culprit, const std::string& problem);
  /// Fails the check for a problem that only this rank knows of.
  [[noreturn]] void fail(const std::string& problem);

  /// True if the launcher meant this rank to use a GPU, whether or not torch sees one.
  bool is_set_up_for_gpus() const;
  /// Returns the advice that most often helps when ranks cannot communicate.
  std::string network_fix() const;

  const Options& options;
  const Environment environment = contract::current_variables();
  contract::Identity self;
  nlohmann::json connection = nlohmann::json::object();  ///< The worker's answer to "connect".
  asio::io_context io{1};

 private:
  nlohmann::json answer_to(const char* what, nlohmann::json request);
  [[noreturn]] void time_out(const std::string& finding);

  Worker worker_;
  std::string check_;
  double began_ = 0;
  double allowed_ = 0;
  bool has_heading_ = false;
};

/// Returns the arguments of an "open_store" or "connect" request. torch's timeout is longer than
/// the check's deadline, because accel's message names the missing ranks and torch's does not.
inline nlohmann::json connect_request(const Options& options, const Environment& variables = {}) {
  return {{"timeout", 2 * options.timeout + 10}, {"variables", variables}};
}

std::string host_name();

/// Returns a text such as "rank 3" or "ranks 1-2".
std::string name_ranks(const std::vector<int>& ranks);

}  // namespace accel::check
