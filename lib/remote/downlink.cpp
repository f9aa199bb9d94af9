#include "remote/downlink.hpp"

namespace accel::remote {
namespace {

using supervise::Relay;

constexpr std::size_t kLongestMessage = 4 << 20;
constexpr std::size_t kMostComplaints = 4096;

}  // namespace

Downlink::Downlink(const supervise::Context& context, int number, const plan::RemoteJob& job,
                   OnEvent on_event)
    : Child(context, relay(this, context.consoles.out(), number, 0),
            relay(this, context.consoles.err(), number, 1)),
      channel(
          context.io,
          [this](std::string_view line) {
            if (running()) writer_->write(line);
          },
          [on_event = std::move(on_event)](const protocol::Envelope& event, const auto& /*reply*/) {
            on_event({event.type, event.id, protocol::printable(event.body)});
          }),
      io_(context.io),
      marker_(marker_of(job)) {
  streams_.fill({job.options.machines.via == config::Via::ssh ? Part::before : Part::job});
}

Relay::Options Downlink::relay(Downlink* self, supervise::Console& console, int number,
                               std::size_t stream) {
  return {.console = &console,
          .process = number,
          .terminal = false,
          .filter = [self, stream](std::string_view bytes, const Relay::Sink& show) {
            self->take_messages(self->streams_[stream], bytes, show);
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
  start(std::move(command), input.read.get(),
        [this, on_exit = std::move(on_exit)](ExitStatus status) {
          channel.close();
          on_exit(status);
        });
  input_.emplace(io_, std::move(input.write));
  writer_.emplace(io_, input_->fd());
}

/// Splits a stream's bytes into the launcher's messages, which go to the channel, and the job's
/// output, which goes to `show`. Output of the host's login scripts is not shown.
void Downlink::take_messages(Stream& stream, std::string_view bytes, const Relay::Sink& show) {
  has_received_ = true;
  std::string& held = stream.held += bytes;
  while (true) {
    std::size_t start = held.find(marker_);
    const std::size_t end = held.find('\n', start);
    if (start == held.npos) {  // The last bytes may be the first part of a marker.
      start = held.rfind(marker_.front());
      if (start == held.npos || !marker_.starts_with(held.substr(start))) start = held.size();
    }
    if (end == held.npos && held.size() - start > kLongestMessage) start = held.size();

    if (stream.part == Part::job) {
      show(std::string_view(held).substr(0, start));
    } else if (&stream == &streams_[1]) {
      complaints_.append(held, 0, start);
      complaints_.erase(0, complaints_.size() - std::min(complaints_.size(), kMostComplaints));
    }
    if (end == held.npos) return void(held.erase(0, start));

    start += marker_.size();
    const std::string line = held.substr(start, end - start);
    held.erase(0, end + 1);
    // The remote accel prints a bare marker once before the job's output and once after it.
    if (line.empty()) stream.part = stream.part == Part::before ? Part::job : Part::after;
    channel.receive(line);
  }
}

}  // namespace accel::remote
