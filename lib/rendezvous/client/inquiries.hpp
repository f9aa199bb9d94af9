#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rendezvous/client/link.hpp"
#include "rendezvous/session.hpp"

namespace accel::rendezvous {

/// One launcher's questions to all others. A question is a broadcast. Each launcher leaves its
/// answer under a key that the asker polls, so one that is lost holds up nothing but itself.
class Inquiries {
 public:
  /// `link` may close at any time.
  Inquiries(asio::io_context& io, std::optional<Link>& link);

  /// For each attempt. A spare has no `seat`, and only asks.
  void begin(const Round& round, std::optional<int> seat, const std::string& host);
  void ask(const protocol::Envelope& request, double timeout, protocol::OnMachineReplies then);
  void answer(const Question& asked, const protocol::Json& body);

 private:
  struct Inquiry;

  void poll(const std::shared_ptr<Inquiry>& inquiry);
  void finish(const std::shared_ptr<Inquiry>& inquiry);

  asio::io_context& io_;
  std::optional<Link>& link_;
  int attempt_ = 0;
  int index_ = 0;
  std::vector<std::string> hosts_;  ///< By launcher, as far as they have been looked up.
  std::list<std::shared_ptr<Inquiry>> open_;
};

}  // namespace accel::rendezvous
