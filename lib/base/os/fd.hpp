// An owning file descriptor, and helpers to make pipes and to read and write whole buffers.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace accel {

/// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd() { close(); }

  explicit operator bool() const { return fd_ >= 0; }
  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  void close();

 private:
  int fd_ = -1;
};

struct Pipe {
  Fd read;
  Fd write;
};

/// Returns a new pipe. Both of its ends are closed on exec.
Pipe make_pipe();

/// Writes all of `bytes`, blocking as long as necessary. Returns false, with errno set, on failure.
bool write_all(int fd, std::string_view bytes);

/// Returns the first `limit` bytes of a file, or nullopt with errno set if the file cannot be read.
std::optional<std::string> read_file(const std::string& path, std::size_t limit = 1 << 20);

}  // namespace accel
