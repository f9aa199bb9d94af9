#include "rendezvous/client/link.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "base/network.hpp"

namespace accel::rendezvous {

double beat_interval(double timeout) { return std::clamp(timeout / 16, 0.001, 2.0); }

Link::Link(asio::io_context& io, const std::string& address, int port, std::string token,
           std::string process, const OnLoss& on_loss)
    : token_(std::move(token)),
      beat_{.dialled = address,
            .address = address_towards(address).value_or(""),
            .process = std::move(process)},
      reader_(io, address, port, [this](const std::string& cause) { lose(cause, false); }),
      writer_(io, address, port, [this](const std::string& cause) { lose(cause, false); }),
      heart_(io),
      on_loss_(on_loss) {}

void Link::lose(const std::string& cause, bool silent) {
  // This process was suspended, and the store may have closed since the job has ended.
  const bool overslept = !silent && timeout_ > 0 && now() > lease_end();
  std::exchange(on_loss_, nullptr)(overslept ? std::string(kDropped) : cause, silent || overslept);
}

void Link::post(const Body& body, std::function<void()> then) {
  postings_.push_back({encode({body, token_}), std::move(then)});
  if (postings_.size() == 1) deliver();
}

void Link::deliver() {
  writer_.add(key::kTickets, 1, [this](std::int64_t ticket) {
    writer_.create(key::inbox(ticket), postings_.front().bytes, [this](std::string_view held) {
      // The coordinator skips a ticket that stays unused for long, and a new one must be taken.
      if (held != postings_.front().bytes) return deliver();
      const auto then = std::move(postings_.front().then);
      postings_.pop_front();
      if (!postings_.empty()) deliver();
      if (then) then();
    });
  });
}

void Link::keep_alive(double timeout) {
  timeout_ = timeout;
  interval_ = beat_interval(timeout);
  confirmed_at_ = now();
  beat_.port = reader_.local_port();
  post(beat_);
  heart_.start(interval_, [this] { beat(); });
}

void Link::await_broadcast(std::int64_t number, StoreClient::OnValue then) {
  beat_.next_broadcast = number;
  reader_.await(key::broadcast(number), std::move(then));
}

void Link::show_life() {
  if (postings_.empty()) post(beat_);
}

// Silence is counted in beats, so time that this process spent suspended is not held against
// others.
void Link::beat() {
  silence_ += interval_;
  if (silence_ >= timeout_ * kShareOfTimeout) {
    return lose(
        fmt::format("no heartbeat within {} (--heartbeat_timeout)", text::duration(timeout_)),
        true);
  }
  show_life();
  writer_.add(key::kPulse, 0, [this](std::int64_t pulse) {
    if (std::exchange(pulse_, pulse) != pulse) silence_ = 0;
  });
  writer_.get(key::answer(token_), [this, asked_at = now()](std::string_view bytes) {
    if (decode_as<Answer>(bytes).value_or(Answer{}).dropped)
      return lose(std::string(kDropped), true);
    // The reply may have lain unread for any time.
    confirmed_at_ = asked_at;
  });
  heart_.start(interval_, [this] { beat(); });
}

}  // namespace accel::rendezvous
