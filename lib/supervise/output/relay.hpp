#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "supervise/output/console.hpp"

namespace accel::supervise {

/// Carries one output stream of one child to a Console, in whole lines. The start of a line is
/// shown early if it is a progress bar, a prompt, or too long to hold. A relay that cannot write
/// stops reading, so memory is bounded and a slow reader slows the child.
class Relay final : private Console::Source {
 public:
  using Sink = std::function<void(std::string_view bytes)>;

  struct Options {
    Console* console = nullptr;  ///< None for a stream that is not shown.
    std::string prefix;
    int process = 0;  ///< The same for the relays of one child.
    /// Keeps a crash dump off the console, since the report will show it.
    bool hold_crash_dump = false;
    bool terminal = true;  ///< Whether the child gets a terminal where the console is one.
    std::function<bool()> must_wait;  ///< Whether `filter` can take no more just now.
    /// Sees every byte as it is read, and says what is to be shown.
    std::function<void(std::string_view bytes, const Sink& show)> filter;
  };

  Relay(asio::io_context& io, Options options);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay();

  /// The end that the child writes to, which the caller closes once the child has it. On a
  /// pseudo-terminal the child keeps its colours and bars.
  Fd open();

  /// Reads all that is waiting, as when the child has exited.
  void drain();
  /// Shows a crash dump that was held back.
  void release_crash_dump();
  /// Drains, writes out what is left, and closes. Call it first where `is_mid_line`.
  void finish();
  bool is_mid_line() const { return options_.console && options_.console->is_mid_line(*this); }

  /// Tells the child's terminal the size of the console.
  void copy_window_size() const;

 private:
  void resume() override;
  int process() const override { return options_.process; }

  void await();
  std::size_t read_some();
  void accept(std::string_view bytes);
  void show(bool open_line_too, bool without_waiting = false);
  void emit(std::string_view bytes, Console::Line line);

  asio::io_context& io_;
  Options options_;
  std::optional<Watch> source_;
  std::string pending_;
  std::string crash_dump_;
  char last_shown_ = '\n';
  bool is_bar_ = false;   ///< Whether the current line has a carriage return.
  bool overdue_ = false;  ///< Whether its start has waited long enough for its end.
  unsigned lines_seen_ = 0;
  Timer open_line_timer_;
  Timer crash_timer_;
  Timer retry_;
};

}  // namespace accel::supervise
