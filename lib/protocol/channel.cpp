#include "protocol/channel.hpp"

#include <map>
#include <utility>

namespace accel::protocol {

struct Channel::State {
  struct Pending {
    OnReply then;
    Timer deadline;
  };

  void finish(std::uint64_t id, const Json& body) {
    if (auto found = pending.extract(id)) found.mapped().then(body);
  }

  void finish_after(double seconds, std::uint64_t id) {
    pending.at(id).deadline.start(seconds, [this, id] { finish(id, nullptr); });
  }

  void send(const Envelope& envelope) const {
    if (open) write(encode(envelope));
  }

  asio::io_context& io;
  WriteLine write;
  Handler handler;
  bool open = true;
  std::uint64_t last_id = 0;
  std::map<std::uint64_t, Pending> pending;
};

Channel::Channel(asio::io_context& io, WriteLine write, Handler handler)
    : state_(std::make_shared<State>(io, std::move(write), std::move(handler))) {}

// If the handler destroys the channel, `receive` keeps the state alive until the handler returns.
// Marking the state closed keeps a reply from being written in that time.
Channel::~Channel() { state_->open = false; }

bool Channel::receive(std::string_view line) {
  const auto envelope = decode(line);
  if (!envelope) return false;
  const std::shared_ptr state = state_;
  if (envelope->type == kReply) {
    state->finish(envelope->id, envelope->body);
    return true;
  }
  state->handler(*envelope, [weak = std::weak_ptr(state), id = envelope->id](const Json& body) {
    const auto alive = weak.lock();
    if (alive && id != 0) alive->send({std::string(kReply), id, body});
  });
  return true;
}

void Channel::close() {
  state_->open = false;
  for (const auto& [id, pending] : state_->pending) state_->finish_after(0, id);
}

bool Channel::is_open() const { return state_->open; }

void Channel::send(const Envelope& event) { state_->send(event); }

void Channel::request(Envelope request, std::optional<double> timeout, OnReply then) {
  request.id = ++state_->last_id;
  state_->pending.emplace(request.id, State::Pending{std::move(then), Timer(state_->io)});
  if (!state_->open) timeout = 0;
  if (timeout) state_->finish_after(*timeout, request.id);
  state_->send(request);
}

SocketChannel::SocketChannel(asio::io_context& io, Fd socket, std::size_t longest_line,
                             Handler handler, std::function<void()> on_close)
    : Channel(
          io, [this](std::string_view line) { writer_->write(line); }, std::move(handler)),
      on_close_(std::move(on_close)) {
  const auto on_line = [this](std::string_view line) {
    if (!receive(line)) disconnect();
  };
  reader_.emplace(io, std::move(socket), longest_line, on_line, [this] { disconnect(); });
  writer_.emplace(io, reader_->fd());
}

void SocketChannel::disconnect() {
  close();
  writer_.reset();
  reader_.reset();
  std::exchange(on_close_, nullptr)();
}

}  // namespace accel::protocol
