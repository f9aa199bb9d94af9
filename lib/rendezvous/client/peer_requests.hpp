// Lets one launcher send a request, as for `accel status`, to the job's other launchers through the
// c10d store, and collect their replies. It implements Session::ask_others.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "protocol/control.hpp"
#include "rendezvous/client/link.hpp"

namespace accel::rendezvous {

/// The coordinator broadcasts each request. Each launcher writes its reply under a store key of its
/// own, which the asking launcher polls. So a lost launcher does not hold up the other replies.
class PeerRequests {
 public:
  /// Keeps a reference to `link`, the connection to the store, which is empty while that is lost.
  PeerRequests(asio::io_context& io, std::optional<Link>& link);

  /// Call this each time the job's ranks start, with this launcher's index and host name. It ends
  /// the requests that are still open. A launcher that runs no ranks (a spare) has no index; it may
  /// ask, but is never asked.
  void begin(const Round& round, std::optional<int> index, const std::string& host);
  /// Calls `then` once all other launchers have replied, or after `timeout` seconds.
  void ask(const protocol::Envelope& request, double timeout, protocol::OnMachineReplies then);
  /// Stores this launcher's reply to another launcher's request.
  void reply(const PeerRequest& request, const protocol::Json& body);

 private:
  struct OpenRequest;

  void poll(const std::shared_ptr<OpenRequest>& open);
  void finish(const std::shared_ptr<OpenRequest>& open);

  asio::io_context& io_;
  std::optional<Link>& link_;
  int attempt_ = 0;
  int index_ = 0;
  std::vector<std::string> hosts_;  ///< Each launcher's host name; empty until it is looked up.
  std::list<std::shared_ptr<OpenRequest>> open_;
};

}  // namespace accel::rendezvous
