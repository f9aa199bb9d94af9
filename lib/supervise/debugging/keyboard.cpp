#include "supervise/debugging/keyboard.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "base/process_tree.hpp"

namespace accel::supervise {
namespace {

constexpr char kControlC = '\x03';

bool has_captured_modes(const termios& modes) {
  return (modes.c_lflag & (ICANON | ECHO)) == 0 && modes.c_cc[VINTR] == _POSIX_VDISABLE;
}

}  // namespace

Keyboard::Keyboard(pid_t job) : job_(job), is_terminal_(isatty(STDIN_FILENO) != 0) {}

winsize Keyboard::size() const {
  winsize size{};
  if (is_terminal_) ioctl(STDIN_FILENO, TIOCGWINSZ, &size);
  return size;
}

bool Keyboard::is_in_background() const { return accel::is_in_background(job_); }

bool Keyboard::has_ended() { return !has_input() && at_end_; }

bool Keyboard::has_input() {
  if (is_terminal_ || !unread_.empty()) return !unread_.empty();
  pollfd input{STDIN_FILENO, POLLIN};
  if (at_end_ || poll(&input, 1, 0) <= 0) return false;
  // Do not read ahead, since the next line may be the program's. A read only confirms the end.
  if (int count = 0; ioctl(STDIN_FILENO, FIONREAD, &count) == 0 && count > 0) return true;
  read_input();
  return !unread_.empty();
}

void Keyboard::capture() {
  termios modes{};
  if (!is_terminal_ || tcgetattr(STDIN_FILENO, &modes) != 0 || has_captured_modes(modes)) return;
  if (!earlier_modes_) earlier_modes_ = modes;
  modes = *earlier_modes_;
  modes.c_lflag &= ~(ICANON | ECHO | IEXTEN);
  modes.c_cc[VINTR] = _POSIX_VDISABLE;
  modes.c_cc[VMIN] = 1;
  modes.c_cc[VTIME] = 0;
  tcsetattr(STDIN_FILENO, TCSANOW, &modes);
}

void Keyboard::release() {
  const auto earlier = std::exchange(earlier_modes_, std::nullopt);
  // After Ctrl-Z, the shell may already have set modes of its own, which must stay.
  termios modes{};
  if (earlier && tcgetattr(STDIN_FILENO, &modes) == 0 && has_captured_modes(modes))
    tcsetattr(STDIN_FILENO, TCSANOW, &*earlier);
}

bool Keyboard::take_interrupt() {
  if (!is_terminal_) return false;
  read_input();
  const std::size_t at = unread_.rfind(kControlC);
  if (at == std::string::npos) return false;
  unread_.erase(0, at + 1);
  return true;
}

std::string Keyboard::take_line() {
  read_input();
  const std::size_t end = unread_.find_first_of("\r\n");
  std::string line = unread_.substr(0, end == std::string::npos ? end : end + 1);
  unread_.erase(0, line.size());
  return line;
}

void Keyboard::read_input() {
  constexpr std::size_t kMostUnread = 1024;
  // The shell shares standard input, which must therefore stay blocking. But a rank may read from
  // it too, and take the input between the poll and the read below.
  struct stat kind{};
  if (!reopened_ && fstat(STDIN_FILENO, &kind) == 0 && (is_terminal_ || S_ISFIFO(kind.st_mode)))
    reopened_ = Fd(open("/proc/self/fd/0", O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));

  while (!at_end_ && unread_.size() < kMostUnread && (is_terminal_ || !unread_.ends_with('\n'))) {
    pollfd input{STDIN_FILENO, POLLIN};
    if (poll(&input, 1, 0) <= 0) return;
    char byte = 0;
    const ssize_t got = read(reopened_ ? reopened_.get() : STDIN_FILENO, &byte, 1);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) return;
    at_end_ = got <= 0;
    if (at_end_ && (is_terminal_ || !is_mid_line_)) return;
    unread_ += at_end_ ? '\n' : byte;  // The last line of a file may lack its newline.
    is_mid_line_ = unread_.back() != '\n';
  }
}

}  // namespace accel::supervise
