// The connection from `accel --check` to its worker (accel-check or check.py), which runs the torch
// operations of `accel test`, and the requests that a worker must answer.
#pragma once

#include <optional>
#include <string>

#include <nlohmann/json.hpp>

#include "base/events.hpp"

namespace accel::check {

/// Each request is one line of JSON, whose "do" field names the request. Each answer is one line of
/// JSON too, with an "error" field if the worker threw an exception. Arguments stand in braces:
///
///   hello                          Does nothing. The answer shows that the worker has started.
///   open_store {timeout}           Opens the job's store, without connecting the ranks.
///   connect {timeout, variables}   Sets the variables and joins the job, with "timeout" seconds
///                                  as torch's timeout. Answers "rank", "size", "backend",
///                                  "library", "device" and "device_name".
///   exchange {text}                Answers every rank's text in "texts", without relying on the
///                                  collectives under test.
///   barrier                        Waits for all ranks.
///   broadcast, all-gather,         Run that collective, and answer the number of wrong elements
///     all-reduce                   in "wrong".
///   sharding {samples}             Shards a data set, and answers "wrong" in the same way.
///   random state                   Takes rank 0's random state, and answers some "draws".
///   precision                      Answers the mixed precision's "name", and in "supported"
///                                  whether the device computes in that precision.
///   training                       Trains a small model. Answers the "gap" between its weights and
///                                  those from a single process, and the "tolerance" for that gap.
///   time {bytes, repeats}          Answers the "seconds" that each of several all-reduces took.
///   close                          Leaves the job.
class Worker {
 public:
  Worker(asio::io_context& io, Fd socket) : socket_(io, std::move(socket)) {}

  void request(const nlohmann::json& what);
  /// Returns the answer to the last request, which is empty until the answer has arrived.
  const std::optional<nlohmann::json>& answer() const { return answer_; }

 private:
  void receive();

  Watch socket_;
  std::string received_;
  std::optional<nlohmann::json> answer_;
};

}  // namespace accel::check
