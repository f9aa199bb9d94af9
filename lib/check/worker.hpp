#pragma once

#include <optional>
#include <string>

#include <nlohmann/json.hpp>

#include "base/events.hpp"

namespace accel::check {

/// The tie to a worker. Each request is a line of JSON with a "do", and so is its answer, which has
/// an "error" if the worker raised.
///
///   hello                              nothing
///   meet                               opens the job's store, and no more
///   connect {patience, variables}      rank, size, backend, library, device, device_name
///   exchange {text}                    texts, from every rank, by a way that is not under test
///   barrier
///   broadcast, all-gather, all-reduce  wrong, the number of elements that are
///   sharding {samples}                 wrong
///   random state                       draws, after taking rank 0's state
///   precision                          name, able
///   training                           gap to one process's weights, tolerance
///   time {bytes, repeats}              seconds, of each all-reduce
///   close
class Worker {
 public:
  Worker(asio::io_context& io, Fd socket) : socket_(io, std::move(socket)) {}

  void request(const nlohmann::json& what);
  /// Once it has come.
  const std::optional<nlohmann::json>& answer() const { return answer_; }

 private:
  void receive();

  Watch socket_;
  std::string received_;
  std::optional<nlohmann::json> answer_;
};

}  // namespace accel::check
