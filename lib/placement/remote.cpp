#include "placement/remote.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>

#include <asio/write.hpp>
#include <fmt/format.h>

namespace accel::placement {
namespace {

constexpr int kSshFailed = 255;

int number_in(const text::Strings& fields, std::size_t at) {
  return static_cast<int>(at < fields.size() ? text::to_integer(fields[at]).value_or(0) : 0);
}

}  // namespace

Remote::Remote(asio::io_context& io, Children& children, supervise::Consoles& consoles,
               std::size_t index, std::string name, Command command, Listener& listener)
    : index_(index),
      name_(std::move(name)),
      through_ssh_(command.argv.back() != kPlacedArgument),
      listener_(listener),
      out_(io, {.console = &consoles.out(), .process = static_cast<int>(index)}),
      err_(io, {.console = &consoles.err(), .process = static_cast<int>(index)}),
      to_out_(io, out_.open().release()),
      to_err_(io, err_.open().release()),
      to_agent_(io),
      from_agent_(io),
      complaints_(memfd_create("ssh", MFD_CLOEXEC)),
      chunk_(64 << 10, '\0') {
  Pipe input = make_pipe();
  Pipe output = make_pipe();
  command.descriptors = {input.read.get(), output.write.get(), complaints_.get()};
  pid_ = children.start(command, [this](ExitStatus status) {
    status_ = status;
    report_failure();
  });
  to_agent_.assign(input.write.release());
  from_agent_.assign(output.read.release());
  read();
}

void Remote::send(const Frame& frame) {
  unsent_.push_back(encode(frame));
  if (unsent_.size() == 1) write_next();
}

void Remote::hang_up() {
  over_ = true;
  if (!status_) kill(-pid_, SIGKILL);
}

void Remote::finish() {
  out_.finish();
  err_.finish();
}

void Remote::write_next() {
  // A failure shows on the other stream too.
  asio::async_write(to_agent_, asio::buffer(unsent_.front()),
                    [this](asio::error_code, std::size_t) {
                      unsent_.pop_front();
                      if (!unsent_.empty()) write_next();
                    });
}

void Remote::read() {
  from_agent_.async_read_some(
      asio::buffer(chunk_), [this](asio::error_code error, std::size_t size) {
        closed_ = static_cast<bool>(error);
        if (closed_) return report_failure();
        received_.append(chunk_, 0, size);
        if (!greeted_) {
          const std::size_t start = received_.find(kPreamble);
          greeted_ = start != std::string::npos;
          const std::size_t tail = std::min(received_.size(), kPreamble.size());
          received_.erase(0, greeted_ ? start + kPreamble.size() : received_.size() - tail);
        }
        greeted_ ? take_frames() : read();
      });
}

// Nothing more is read while a relay is full, so a slow reader here slows the ranks there.
void Remote::take_frames() try {
  while (!over_) {
    auto frame = take_frame(received_);
    if (!frame) return read();
    if (frame->kind != Kind::out && frame->kind != Kind::err) {
      take(*frame);
      continue;
    }
    output_ = std::move(frame->body);
    return asio::async_write(frame->kind == Kind::out ? to_out_ : to_err_, asio::buffer(output_),
                             [this](asio::error_code, std::size_t) { take_frames(); });
  }
} catch (const Error& error) {
  hang_up();
  listener_.failed(index_, Error(fmt::format("on {}: {}", name_, error.what())));
}

void Remote::take(const Frame& frame) {
  if (frame.kind == Kind::greeting) {
    text::Strings fields = unpack(frame.body);
    // An agent on this machine inherits the connection by which the user logged in.
    fields.resize(through_ssh_ ? 3 : 1);
    fields.resize(3);
    listener_.greeted(index_, {number_in(fields, 0), fields[1], fields[2]});
  } else if (frame.kind == Kind::exit) {
    const text::Strings fields = unpack(frame.body);
    over_ = true;
    listener_.exited(index_, {number_in(fields, 0), number_in(fields, 1)});
  } else {
    listener_.spoke(index_, {frame.kind, text::printable(frame.body)});
  }
}

void Remote::report_failure() {
  if (over_ || !closed_ || !status_) return;
  over_ = true;
  std::string said =
      text::last_line(read_file(fmt::format("/proc/self/fd/{}", complaints_.get())).value_or(""));
  if (said.empty()) said = "ssh " + status_->describe();

  if (greeted_) {
    listener_.failed(index_, Error(fmt::format("lost {}: {}", name_, said), kExitTimeout));
  } else if (status_->code == kExitNotFound) {
    listener_.failed(index_, Error(fmt::format("accel is not installed on {}; put it at the same "
                                               "path as here, or on the PATH that ssh gets there",
                                               name_),
                                   kExitNotFound));
  } else if (status_->code == kSshFailed) {
    listener_.failed(index_, Error(fmt::format("cannot reach {}: {}\n'ssh {} true' must work "
                                               "without asking anything",
                                               name_, said, name_),
                                   kExitTimeout));
  } else {
    listener_.failed(index_, Error(fmt::format("accel does not start on {}: {}", name_, said),
                                   kExitNotExecutable));
  }
}

}  // namespace accel::placement
