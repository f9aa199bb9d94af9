// Carries one output stream of one child process to a Console, in whole lines.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "supervise/output/console.hpp"

namespace accel::supervise {

/// Opens a pseudo-terminal. The result's `read` is the master, and its `write` is the slave.
std::optional<Pipe> make_terminal();

/// An unfinished line is shown early if it is a progress bar or a prompt, or is too long to buffer.
/// A relay that cannot write stops reading, so memory is bounded and a slow reader slows the child.
class Relay final : private Console::Source {
 public:
  using Sink = std::function<void(std::string_view bytes)>;

  struct Options {
    Console* console = nullptr;  ///< Null for a stream that is not shown.
    std::string prefix;
    int process = 0;  ///< Identifies the child. Its stdout and stderr have the same number.
    /// If true, the stack dump that a crashing child prints is not shown, since accel's failure
    /// report will include it.
    bool hold_crash_dump = false;
    /// If true, and the console is a terminal, the child writes to a pseudo-terminal.
    bool terminal = true;
    /// Returns true while reading must pause, because `filter` cannot take more.
    std::function<bool()> must_wait;
    /// Gets every byte that is read, and calls `show` with the bytes that go to the console.
    std::function<void(std::string_view bytes, const Sink& show)> filter;
  };

  Relay(asio::io_context& io, Options options);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay();

  /// Returns the descriptor that the child is to write to. The caller closes it after starting the
  /// child. On a pseudo-terminal, the child keeps its colours and progress bars.
  Fd open();

  /// True if the child has written bytes that this relay has yet to read.
  bool has_unread() const;
  /// Reads all output that is available now. Call it when the child has exited.
  void drain();
  /// Takes output that the child has written elsewhere, as to a debugger's terminal, as if it had
  /// come through this stream. Unless it is to be `shown`, it only reaches the filter.
  void insert(std::string_view bytes, bool shown);
  /// Shows a crash dump that was held back.
  void release_crash_dump();
  /// Reads and shows the remaining output, and closes the stream. Among several relays, finish the
  /// one that `is_mid_line` first, so that its line is not broken.
  void finish();
  bool is_mid_line() const { return options_.console && options_.console->is_mid_line(*this); }

  /// Gives the child's pseudo-terminal the console's size, less the width of the prefix.
  void copy_window_size() const;

 private:
  void resume() override;
  int process() const override { return options_.process; }

  void await();
  std::size_t read_some();
  void filter(std::string_view bytes, const Sink& show) const;
  void accept(std::string_view bytes);
  void show(bool open_line_too, bool without_waiting = false);
  void emit(std::string_view bytes, Console::Line line);

  asio::io_context& io_;
  Options options_;
  std::optional<Watch> source_;
  std::string pending_;
  std::string crash_dump_;
  char last_shown_ = '\n';
  bool is_bar_ = false;  ///< True if the current line has a carriage return, as a progress bar has.
  bool overdue_ = false;  ///< True if the unfinished line has waited long enough to be shown.
  unsigned lines_seen_ = 0;
  Timer open_line_timer_;
  Timer crash_timer_;
  Timer retry_;
};

}  // namespace accel::supervise
