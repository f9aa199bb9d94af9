#include "base/lines.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace accel {

struct LineReader::State : std::enable_shared_from_this<State> {
  State(Watch watch, std::size_t most, OnLine line, std::function<void()> end)
      : input(std::move(watch)), longest(most), on_line(std::move(line)), on_end(std::move(end)) {}

  void await() {
    input.when_readable([this] { read_some(shared_from_this()); });
  }

  /// `self` keeps this state alive if a callback destroys the reader.
  static void read_some(const std::shared_ptr<State>& self) {
    std::array<char, 16 << 10> chunk;
    const ssize_t got = read(self->input.fd(), chunk.data(), chunk.size());
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) return self->on_end();
    std::string_view rest(chunk.data(), std::max<ssize_t>(got, 0));
    for (std::size_t end = 0; (end = rest.find('\n')) != rest.npos; rest.remove_prefix(end + 1)) {
      self->on_line(std::exchange(self->partial, {}).append(rest, 0, end));
      if (self.use_count() == 1) return;
    }
    self->partial += rest;
    self->partial.size() > self->longest ? self->on_end() : self->await();
  }

  Watch input;
  std::size_t longest;
  OnLine on_line;
  std::function<void()> on_end;
  std::string partial;  ///< The start of a line whose end has not come.
};

LineReader::LineReader(asio::io_context& io, Fd fd, std::size_t longest, OnLine on_line,
                       std::function<void()> on_end)
    : state_(std::make_shared<State>(Watch(io, std::move(fd)), longest, std::move(on_line),
                                     std::move(on_end))) {
  state_->await();
}

int LineReader::fd() const { return state_->input.fd(); }

void LineWriter::write(std::string_view line) {
  constexpr std::size_t kLargestBacklog = 1 << 20;
  if (queued_.size() - written_ > kLargestBacklog) return;
  queued_.append(line).push_back('\n');
  flush();
}

void LineWriter::flush() {
  const ssize_t count = ::write(fd_, queued_.data() + written_, queued_.size() - written_);
  written_ = count >= 0 ? written_ + count : errno == EAGAIN ? written_ : queued_.size();
  if (written_ == queued_.size()) {
    queued_ = {};
    written_ = 0;
    return blocked_.reset();
  }
  // Watch a duplicate of `fd_`, because a Watch waits for one thing at a time and a LineReader may
  // already be watching `fd_` itself.
  if (!blocked_) {
    Fd copy(fcntl(fd_, F_DUPFD_CLOEXEC, 0));
    if (!copy) return;  // The next write tries again.
    blocked_.emplace(io_, std::move(copy));
  }
  blocked_->when_writable([this] { flush(); });
}

}  // namespace accel
