// Carries the requests of Session::ask_others, and their replies, through the store.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "protocol/control.hpp"
#include "rendezvous/client/link.hpp"

namespace accel::rendezvous {

/// A request is a broadcast. Each launcher leaves its reply under a key of its own, and the asking
/// launcher polls those keys. So a lost launcher does not hold up the replies of the others.
class PeerRequests {
 public:
  /// `link` may become empty at any time.
  PeerRequests(asio::io_context& io, std::optional<Link>& link);

  /// Call this for each new attempt, with this launcher's index and host name. It ends the requests
  /// that are still open. A spare has no index; it may ask, but is never asked.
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
