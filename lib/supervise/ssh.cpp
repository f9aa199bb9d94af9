#include "supervise/ssh.hpp"

#include <unistd.h>

namespace accel::supervise {
namespace {

constexpr std::size_t kLongestReply = 1 << 20;
constexpr std::size_t kMostComplaints = 4096;

}  // namespace

Ssh::Ssh(const Context& context, int number, std::string marker,
         std::function<void(const Reply&)> on_reply)
    : Child(context, relay(this, context.consoles.out(), number, 0),
            relay(this, context.consoles.err(), number, 1)),
      context_(context),
      marker_(std::move(marker)),
      on_reply_(std::move(on_reply)) {}

Relay::Options Ssh::relay(Ssh* self, Console& console, int number, std::size_t stream) {
  return {.console = &console,
          .process = number,
          .terminal = false,
          .filter = [self, stream](std::string_view bytes, const Relay::Sink& show) {
            self->sift(self->streams_[stream], bytes, show);
          }};
}

void Ssh::connect(const text::Strings& argv, const plan::RemoteJob& job,
                  std::function<void(ExitStatus)> on_exit) {
  Pipe input = make_pipe();
  start_from_path({argv, context_.inherited}, input.read.get(), std::move(on_exit));
  input_.emplace(context_.io, std::move(input.write));
  unsent_ = message::encode(job) + "\n";
  flush();
}

void Ssh::send(const Order& order) {
  if (!running() || (std::holds_alternative<order::Heartbeat>(order) && !unsent_.empty())) return;
  unsent_ += message::encode(order) + "\n";
  flush();
}

void Ssh::flush() {
  const ssize_t written = write(input_->fd(), unsent_.data(), unsent_.size());
  // A broken pipe shows as the exit of ssh.
  unsent_.erase(0, written >= 0 ? written : errno == EAGAIN ? 0 : unsent_.size());
  if (!unsent_.empty()) input_->when_writable([this] { flush(); });
}

void Ssh::sift(Stream& stream, std::string_view bytes, const Relay::Sink& show) {
  const bool is_stderr = &stream == &streams_[1];
  if (stream.greeted && !is_stderr) return show(bytes);
  std::string& held = stream.held += bytes;
  while (true) {
    std::size_t start = held.find(marker_);
    const std::size_t end = held.find('\n', start);
    if (start == held.npos) {
      start = held.rfind(marker_.front());
      if (start == held.npos || !marker_.starts_with(held.substr(start))) start = held.size();
    }
    if (end == held.npos && held.size() - start > kLongestReply) start = held.size();

    if (stream.greeted) {
      show(std::string_view(held).substr(0, start));
    } else if (is_stderr) {
      complaints_.append(held, 0, start);
      complaints_.erase(0, complaints_.size() - std::min(complaints_.size(), kMostComplaints));
    }
    if (end == held.npos) return void(held.erase(0, start));

    start += marker_.size();
    const auto reply = message::decode<Reply>(held.substr(start, end - start), kLongestReply);
    held.erase(0, end + 1);
    stream.greeted = true;
    if (reply) on_reply_(*reply);
    if (!is_stderr) return show(std::exchange(held, {}));
  }
}

}  // namespace accel::supervise
