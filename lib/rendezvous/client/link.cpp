#include "rendezvous/client/link.hpp"

#include <utility>

#include <fmt/format.h>

#include "base/network.hpp"
#include "rendezvous/store/keys.hpp"

namespace accel::rendezvous {

Link::Link(asio::io_context& io, const std::string& address, int port, std::string token,
           std::string liveness_socket, const OnLoss& on_loss)
    : token_(std::move(token)),
      keep_alive_{.store_address = address,
                  .address = address_towards(address).value_or(""),
                  .liveness_socket = std::move(liveness_socket)},
      reader_(io, address, port, [this](const std::string& cause) { lose(cause, false); }),
      writer_(io, address, port, [this](const std::string& cause) { lose(cause, false); }),
      next_beat_(io),
      on_loss_(on_loss) {}

void Link::lose(const std::string& cause, bool silent) {
  // If lease_end() has passed, this process was suspended. Report that the job dropped this
  // launcher: the store may have closed only because the job went on and ended without it.
  const bool overslept = !silent && timeout_ > 0 && now() > lease_end();
  std::exchange(on_loss_, nullptr)(overslept ? std::string(kDropped) : cause, silent || overslept);
}

void Link::post(const StoreBody& body, std::function<void()> then) {
  outbox_.push_back({to_store({body, token_}), std::move(then)});
  if (outbox_.size() == 1) deliver();
}

void Link::deliver() {
  writer_.add(key::kTickets, 1, [this](std::int64_t ticket) {
    writer_.create(key::inbox(ticket), outbox_.front().bytes, [this](std::string_view held) {
      // If this numbered slot of the coordinator's inbox stayed empty for too long, StoreHost has
      // marked it as skipped. Then send the message again, in a new slot.
      if (held != outbox_.front().bytes) return deliver();
      const auto then = std::move(outbox_.front().then);
      outbox_.pop_front();
      if (!outbox_.empty()) deliver();
      if (then) then();
    });
  });
}

void Link::start_heartbeat(double timeout) {
  timeout_ = timeout;
  interval_ = protocol::keep_alive_interval(timeout);
  confirmed_at_ = now();
  keep_alive_.port = reader_.local_port();
  post(keep_alive_);
  next_beat_.start(interval_, [this] { beat(); });
}

void Link::await_broadcast(std::int64_t number, StoreClient::OnValue then) {
  keep_alive_.next_broadcast = number;
  reader_.await(key::broadcast(number), std::move(then));
}

void Link::send_keep_alive() {
  if (outbox_.empty()) post(keep_alive_);
}

void Link::beat() {
  // Measure the coordinator's silence by counting this launcher's heartbeats, not by the clock, so
  // that time in which this process was suspended does not count.
  silence_ += interval_;
  if (silence_ >= timeout_ * protocol::kLeaseShare) {
    return lose(
        fmt::format("no heartbeat within {} (--heartbeat_timeout)", text::duration(timeout_)),
        /*silent=*/true);
  }
  send_keep_alive();
  writer_.add(key::kCoordinatorTicks, 0, [this](std::int64_t ticks) {
    if (std::exchange(coordinator_ticks_, ticks) != ticks) silence_ = 0;
  });
  writer_.get(key::admission(token_), [this, asked_at = now()](std::string_view bytes) {
    if (from_store_as<Admission>(bytes).value_or(Admission{}).dropped)
      return lose(std::string(kDropped), /*silent=*/true);
    // This launcher was still in the job when it asked. Record that time and not the present,
    // because the reply may have waited unread for a long time.
    confirmed_at_ = asked_at;
  });
  next_beat_.start(interval_, [this] { beat(); });
}

}  // namespace accel::rendezvous
