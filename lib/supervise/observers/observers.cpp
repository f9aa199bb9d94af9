#include "supervise/observers/observers.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/text.hpp"

namespace accel::supervise {

Observed::Observed(asio::io_context& io, Fd socket, pid_t peer)
    : pid(peer), socket_(std::in_place, io, std::move(socket)) {
  await();
}

void Observed::ask(protocol::Request request) {
  if (socket_) send(socket_->fd(), &request, 1, MSG_NOSIGNAL);
}

void Observed::await() {
  socket_->when_readable([this] {
    std::array<char, 16 << 10> chunk;
    const ssize_t got = read(socket_->fd(), chunk.data(), chunk.size());
    if (got > 0) received_.append(chunk.data(), got);
    std::size_t start = 0;
    for (std::size_t end = 0; (end = received_.find('\n', start)) != received_.npos;
         start = end + 1) {
      take(std::string_view(received_).substr(start, end + 1 - start));
    }
    received_.erase(0, start);
    const bool open = got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR));
    if (open && received_.size() <= protocol::kLongestFact) return await();
    socket_.reset();
    received_ = {};
    closed_at = now();
  });
}

void Observed::take(std::string_view line) {
  if (const auto fact = protocol::parse_fact(line)) {
    // The call may replace `on_fact`.
    if (const auto handler = on_fact) handler(*fact);
  }
}

Observers::Observers(asio::io_context& io, OnHello on_hello)
    : io_(io),
      name_("accel-" + text::random_token()),
      listener_(io, name_, std::bind_front(&Observers::welcome, this)),
      on_hello_(std::move(on_hello)) {}

void Observers::welcome(Fd socket, pid_t peer) {
  std::erase_if(connections_, [](const auto& process) { return !process->connected(); });
  const auto& process =
      connections_.emplace_back(std::make_shared<Observed>(io_, std::move(socket), peer));
  process->on_fact = [this, weak = std::weak_ptr(process)](const protocol::Fact& fact) {
    const auto* hello = std::get_if<protocol::Hello>(&fact);
    if (!hello) return;
    const auto self = weak.lock();
    self->hello = *hello;
    self->on_fact = nullptr;
    on_hello_(self);
  };
}

}  // namespace accel::supervise
