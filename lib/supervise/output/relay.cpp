#include "supervise/output/relay.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <utility>

#include "analysis/output.hpp"
#include "base/text.hpp"

namespace accel::supervise {
namespace {

using Line = Console::Line;

constexpr std::size_t kMostHeld = 64 << 10;
/// A line that stays unfinished for this many seconds is taken for a prompt, and is shown.
constexpr double kPromptDelay = 0.05;
/// If the child still runs this many seconds after a crash dump, then one of its subprocesses
/// crashed. No report will show that dump, so the relay shows it.
constexpr double kCrashDelay = 5;

}  // namespace

std::optional<Pipe> make_terminal() {
  Fd master(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  if (!master || unlockpt(master.get()) != 0) return std::nullopt;
  Fd slave(ioctl(master.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC));
  termios modes{};
  if (!slave || tcgetattr(slave.get(), &modes) != 0) return std::nullopt;
  modes.c_oflag &= ~OPOST;  // Leave it to the user's terminal to turn \n into \r\n.
  tcsetattr(slave.get(), TCSANOW, &modes);
  return Pipe{std::move(master), std::move(slave)};
}

Relay::Relay(asio::io_context& io, Options options)
    : io_(io), options_(std::move(options)), open_line_timer_(io), crash_timer_(io), retry_(io) {}

Relay::~Relay() {
  if (options_.console) options_.console->release(*this);
}

Fd Relay::open() {
  const bool terminal = options_.terminal && options_.console && options_.console->is_terminal();
  auto ends = terminal ? make_terminal() : std::nullopt;
  if (!ends) ends = make_pipe();
  source_.emplace(io_, std::move(ends->read));
  copy_window_size();
  await();
  return std::move(ends->write);
}

void Relay::copy_window_size() const {
  if (!source_ || !options_.console || !options_.console->is_terminal()) return;
  winsize size{};
  if (ioctl(options_.console->fd(), TIOCGWINSZ, &size) != 0) return;
  if (size.ws_col > 2 * options_.prefix.size()) size.ws_col -= options_.prefix.size();
  ioctl(source_->fd(), TIOCSWINSZ, &size);
}

void Relay::await() {
  if (!source_ || pending_.size() >= kMostHeld) return;
  if (options_.must_wait && options_.must_wait()) return retry_.start(0.002, [this] { await(); });
  source_->when_readable([this] {
    read_some();
    resume();
  });
}

void Relay::resume() {
  show(/*open_line_too=*/!source_ || overdue_);
  await();
}

std::size_t Relay::read_some() {
  static std::array<char, kMostHeld> buffer;
  if (!source_) return 0;
  const ssize_t got = read(source_->fd(), buffer.data(), buffer.size());
  if (got > 0) {
    filter({buffer.data(), static_cast<std::size_t>(got)}, std::bind_front(&Relay::accept, this));
    return got;
  }
  // A pseudo-terminal reports the end of its output as the error EIO.
  if (got == 0 || (errno != EAGAIN && errno != EINTR)) source_.reset();
  return 0;
}

void Relay::filter(std::string_view bytes, const Sink& show) const {
  options_.filter ? options_.filter(bytes, show) : show(bytes);
}

void Relay::insert(std::string_view bytes, bool shown) {
  filter(bytes, [&](std::string_view kept) {
    if (shown && pending_.size() < kMostHeld) accept(kept);
  });
}

void Relay::accept(std::string_view bytes) {
  if (!options_.console) return;
  if (!crash_dump_.empty()) {
    crash_dump_ += bytes;
    if (crash_dump_.size() > kMostHeld) release_crash_dump();
    return;
  }
  pending_ += bytes;
  const auto dump = options_.hold_crash_dump ? analysis::find_crash_dump(pending_) : pending_.npos;
  if (dump != pending_.npos) {
    crash_dump_ = pending_.substr(dump);
    pending_.erase(dump);
    crash_timer_.start(kCrashDelay, [this] { release_crash_dump(); });
  }
  show(/*open_line_too=*/overdue_);
}

void Relay::release_crash_dump() {
  if (crash_dump_.empty()) return;
  crash_timer_.cancel();
  options_.hold_crash_dump = false;
  pending_ += std::exchange(crash_dump_, {});
  resume();
}

bool Relay::has_unread() const {
  int count = 0;
  return source_ && ioctl(source_->fd(), FIONREAD, &count) == 0 && count > 0;
}

void Relay::drain() {
  // A subprocess of the child may go on writing for ever, so stop after a full pipe's worth of
  // output.
  constexpr std::size_t kLargestPipe = 1 << 20;
  for (std::size_t total = 0, got = 1; got > 0 && total < kLargestPipe; total += got) {
    got = read_some();
  }
  resume();
}

void Relay::finish() {
  drain();
  source_.reset();
  crash_timer_.cancel();
  show(/*open_line_too=*/true, /*without_waiting=*/true);
}

/// Writes the complete lines in `pending_` to the console, once this relay has its turn there. With
/// `open_line_too`, an unfinished line is written as well.
void Relay::show(bool open_line_too, bool without_waiting) {
  Console* const console = options_.console;
  if (!console) return;
  const std::size_t whole = pending_.rfind('\n') + 1;
  const std::string_view rest = std::string_view(pending_).substr(whole);
  // A \r marks a progress bar, except as the last byte, where it may be the first half of a \r\n.
  const bool bar = (whole == 0 && is_bar_) || rest.find('\r') < rest.size() - 1;
  const bool too_long = rest.size() >= kMostHeld;
  const bool all = (open_line_too && (whole == 0 || !source_)) || bar || too_long ||
                   (whole == 0 && console->is_mid_line(*this));
  const std::size_t size = all ? pending_.size() : whole;

  const bool insist = whole > 0 || too_long || !source_ || console->is_terminal();
  if (size > 0 && (without_waiting || console->take_turn(*this, insist))) {
    const Line line = size == whole     ? Line::ended
                      : bar || !source_ ? Line::interruptible
                                        : Line::open;
    emit(std::string_view(pending_).substr(0, size), line);
    pending_.erase(0, size);
    is_bar_ = bar && size > whole;
    overdue_ = false;
    ++lines_seen_;
  }
  if (pending_.empty() && !source_) console->release(*this);
  if (!pending_.empty() && !overdue_ && !open_line_timer_.running()) {
    open_line_timer_.start(kPromptDelay, [this, lines = lines_seen_] {
      overdue_ = lines == lines_seen_;
      resume();
    });
  }
}

/// Writes `bytes` to the console, with the prefix before each line and each redraw of a progress
/// bar.
void Relay::emit(std::string_view bytes, Line line) {
  if (last_shown_ != '\n' && !is_mid_line()) {  // Another source has ended the line.
    last_shown_ = '\n';
    if (bytes.starts_with('\n')) bytes.remove_prefix(1);
    if (bytes.empty()) return;
  }
  if (options_.prefix.empty()) {
    last_shown_ = bytes.back();
    return options_.console->write(this, bytes, line);
  }
  static std::string prefixed;
  prefixed.clear();
  const bool has_returns = text::contains(bytes, "\r");
  while (!bytes.empty()) {
    const bool at_margin = last_shown_ == '\n' || (last_shown_ == '\r' && bytes[0] != '\n');
    if (at_margin && bytes[0] != '\r') prefixed += options_.prefix;
    const auto end = has_returns ? bytes.find_first_of("\r\n") : bytes.find('\n');
    const std::string_view piece = bytes.substr(0, std::min(end, bytes.size() - 1) + 1);
    prefixed += piece;
    last_shown_ = piece.back();
    bytes.remove_prefix(piece.size());
  }
  options_.console->write(this, prefixed, line);
}

}  // namespace accel::supervise
