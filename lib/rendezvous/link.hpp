#pragma once

#include <deque>
#include <functional>
#include <string>

#include "base/events.hpp"
#include "rendezvous/messages.hpp"
#include "rendezvous/store_client.hpp"

namespace accel::rendezvous {

/// A launcher's two connections to the store: one to post messages, one to wait for what comes
/// back.
class Link {
 public:
  Link(asio::io_context& io, const std::string& address, int port, std::string token,
       const StoreClient::OnLoss& on_loss);

  StoreClient& reader() { return reader_; }
  StoreClient& writer() { return writer_; }

  /// Messages arrive in order. `then` is called once this one is in the inbox.
  void post(const Body& body, std::function<void()> then = nullptr);

  /// Shows life from now on, and calls `on_silence` if the coordinator shows none for `timeout`.
  void keep_alive(double timeout, std::function<void()> on_silence);

 private:
  struct Posting {
    std::string bytes;
    std::function<void()> then;
  };

  void deliver();
  void beat();

  std::string token_;
  Heartbeat beat_;
  StoreClient reader_;
  StoreClient writer_;
  std::deque<Posting> postings_;

  Timer heart_;
  double interval_ = 0;
  double timeout_ = 0;
  double silence_ = 0;
  std::int64_t pulse_ = 0;
  std::function<void()> on_silence_;
};

}  // namespace accel::rendezvous
