#include "check/store.hpp"

#include <fmt/format.h>

namespace accel::check {

Store::Store(asio::io_context& io, const contract::Identity& self)
    : io_(io),
      self_(self),
      prefix_(fmt::format("accel-check/{}/", self.attempt)),
      resolver_(io),
      retry_(io) {
  connect();
}

void Store::connect() {
  const auto again = [this](const std::string& /*cause*/) {
    if (!open_) retry_.start(0.05, [this] { connect(); });
  };
  resolver_.resolve(self_.master_addr, [this, again](const text::Strings& found) {
    if (found.empty()) return again("");
    address_ = found[tries_++ % found.size()];
    client_.emplace(io_, address_, self_.master_port, again);
    // The connection counts as open only when the store has answered a request.
    add("connected", 1, [this](std::int64_t) { open_ = true; });
  });
}

void Store::set(const std::string& key, const std::string& value) {
  client_->set(prefix_ + key, value);
}

void Store::add(const std::string& key, int amount, std::function<void(std::int64_t)> then) {
  client_->add(prefix_ + key, amount, std::move(then));
}

void Store::await(const std::string& key, rendezvous::StoreClient::OnValue then) {
  client_->await(prefix_ + key, std::move(then));
}

}  // namespace accel::check
