#include "supervise/observers/observers.hpp"

#include "base/text.hpp"

namespace accel::supervise {

Observed::Observed(asio::io_context& io, Fd socket, pid_t peer)
    : pid(peer),
      channel(
          io, std::move(socket), protocol::kLongestObserverLine,
          [this](const protocol::Envelope& message, const protocol::OnReply& reply) {
            // The handler is copied because it may replace `on_message`.
            if (const auto handler = on_message) handler(message, reply);
          },
          [this] { closed_at = now(); }) {}

Observers::Observers(asio::io_context& io, OnHello on_hello)
    : io_(io),
      name_("accel-" + text::random_token()),
      listener_(io, name_, std::bind_front(&Observers::accept, this)),
      on_hello_(std::move(on_hello)) {}

void Observers::accept(Fd socket, pid_t peer) {
  std::erase_if(connections_, [](const auto& process) { return !process->connected(); });
  const auto& process =
      connections_.emplace_back(std::make_shared<Observed>(io_, std::move(socket), peer));
  process->on_message = [this, weak = std::weak_ptr(process)](const protocol::Envelope& message,
                                                              const protocol::OnReply&) {
    const auto hello = protocol::unwrap<protocol::Hello>(message);
    if (!hello) return;
    const auto self = weak.lock();
    self->hello = *hello;
    self->on_message = nullptr;
    on_hello_(self);
  };
}

}  // namespace accel::supervise
