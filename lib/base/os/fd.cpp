#include "base/os/fd.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/os/error.hpp"

namespace accel {

void Fd::close() {
  const int saved = errno;
  if (fd_ >= 0) ::close(release());
  errno = saved;
}

Pipe make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot make a pipe");
  return {Fd(ends[0]), Fd(ends[1])};
}

bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN) {
      // Another process that shares the descriptor may have made it non-blocking.
      pollfd writable{.fd = fd, .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

std::optional<std::string> read_file(const std::string& path, std::size_t limit) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY));
  if (!file) return std::nullopt;
  std::string content;
  std::array<char, 16384> block;
  while (content.size() < limit) {
    const ssize_t got =
        read(file.get(), block.data(), std::min(block.size(), limit - content.size()));
    if (got == 0) break;
    if (got > 0) content.append(block.data(), got);
    if (got < 0 && errno != EINTR) return std::nullopt;
  }
  return content;
}

}  // namespace accel
