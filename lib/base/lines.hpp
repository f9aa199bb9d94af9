// Reads and writes lines on a pipe or a socket without ever blocking the event loop.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/events.hpp"

namespace accel {

class LineReader {
 public:
  using OnLine = std::function<void(std::string_view line)>;

  /// Calls `on_line` for each line, without its newline. Calls `on_end` at the end of the input, or
  /// when a line is longer than `longest` bytes. Either callback may destroy the reader.
  LineReader(asio::io_context& io, Fd fd, std::size_t longest, OnLine on_line,
             std::function<void()> on_end);

  int fd() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

class LineWriter {
 public:
  /// `fd` must be non-blocking and must stay open for as long as the writer lives.
  LineWriter(asio::io_context& io, int fd) : io_(io), fd_(fd) {}
  LineWriter(const LineWriter&) = delete;
  LineWriter& operator=(const LineWriter&) = delete;

  /// Writes `line` and a newline, queueing what does not fit yet. Drops the line if the other end
  /// is closed, or if over a megabyte is already queued.
  void write(std::string_view line);

 private:
  void flush();

  asio::io_context& io_;
  int fd_;
  std::string queued_;
  std::size_t written_ = 0;  ///< How many of the queued bytes have been written.
  /// Waits for `fd_` to become writable; set only while bytes are queued.
  std::optional<Watch> blocked_;
};

}  // namespace accel
