#include "supervise/downlink.hpp"

#include <unistd.h>

namespace accel::supervise {
namespace {

constexpr std::size_t kLongestReply = 1 << 20;
constexpr std::size_t kMostComplaints = 4096;

}  // namespace

Downlink::Downlink(const Context& context, int number, const plan::RemoteJob& job,
                   std::function<void(const Reply&)> on_reply)
    : Child(context, relay(this, context.consoles.out(), number, 0),
            relay(this, context.consoles.err(), number, 1)),
      io_(context.io),
      marker_(marker_of(job)),
      on_reply_(std::move(on_reply)) {
  streams_.fill({job.options.machines.via == config::Via::ssh ? Part::before : Part::job});
}

Relay::Options Downlink::relay(Downlink* self, Console& console, int number, std::size_t stream) {
  return {.console = &console,
          .process = number,
          .terminal = false,
          .filter = [self, stream](std::string_view bytes, const Relay::Sink& show) {
            self->sift(self->streams_[stream], bytes, show);
          }};
}

void Downlink::connect(Command command, std::function<void(ExitStatus)> on_exit) {
  std::string& program = command.argv.front();
  const auto path =
      text::contains(program, "/") ? program : find_on_path(program, command.environment);
  if (!path) {
    throw Error("cannot start the job on its hosts: " + program + " is not on PATH", kExitNotFound);
  }
  program = *path;
  Pipe input = make_pipe();
  start(std::move(command), input.read.get(), std::move(on_exit));
  input_.emplace(io_, std::move(input.write));
}

void Downlink::send(const nlohmann::json& message) {
  if (!running()) return;
  unsent_ += message::encode(message) + "\n";
  flush();
}

void Downlink::flush() {
  const ssize_t written = write(input_->fd(), unsent_.data(), unsent_.size());
  // A broken pipe shows as the exit of the process.
  unsent_.erase(0, written >= 0 ? written : errno == EAGAIN ? 0 : unsent_.size());
  if (!unsent_.empty()) input_->when_writable([this] { flush(); });
}

void Downlink::sift(Stream& stream, std::string_view bytes, const Relay::Sink& show) {
  heard_ = true;
  std::string& held = stream.held += bytes;
  while (true) {
    std::size_t start = held.find(marker_);
    const std::size_t end = held.find('\n', start);
    if (start == held.npos) {
      start = held.rfind(marker_.front());
      if (start == held.npos || !marker_.starts_with(held.substr(start))) start = held.size();
    }
    if (end == held.npos && held.size() - start > kLongestReply) start = held.size();

    if (stream.part == Part::job) {
      show(std::string_view(held).substr(0, start));
    } else if (&stream == &streams_[1]) {
      complaints_.append(held, 0, start);
      complaints_.erase(0, complaints_.size() - std::min(complaints_.size(), kMostComplaints));
    }
    if (end == held.npos) return void(held.erase(0, start));

    start += marker_.size();
    const auto reply = message::decode<Reply>(held.substr(start, end - start), kLongestReply);
    held.erase(0, end + 1);
    if (start == end) stream.part = stream.part == Part::before ? Part::job : Part::after;
    if (reply) on_reply_(*reply);
  }
}

}  // namespace accel::supervise
