// accel's stdout and stderr, which many processes share without their lines getting mixed.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/events.hpp"

namespace accel::supervise {

/// One of accel's output streams. A thread does the writing, so the event loop never blocks. The
/// descriptor cannot be made non-blocking instead, because the user's shell shares it.
class Console {
 public:
  /// A stream that writes to the console, such as one rank's stdout.
  class Source {
   public:
    /// Called when a source that `take_turn` has refused should try again.
    virtual void resume() = 0;
    /// Identifies the source's process. Two sources of one process never wait for each other.
    virtual int process() const = 0;

   protected:
    ~Source() = default;
  };

  /// The state in which a write leaves the console's last line.
  enum class Line {
    ended,
    open,           ///< Unfinished. Other sources wait up to a second for the rest of the line.
    interruptible,  ///< Unfinished, but nobody waits: a progress bar, or a closed stream's end.
  };

  /// `on_failure` gets the errno of the first write that fails. Later output is dropped.
  Console(asio::io_context& io, int fd, std::function<void(int)> on_failure);
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console();

  int fd() const { return fd_; }
  bool is_terminal() const { return is_terminal_; }
  /// True if so much output is queued for a slow terminal, pipe or file that sources must wait.
  bool is_full() const;
  bool is_mid_line(const Source& source) const { return owner_ == &source; }

  /// Returns true if `source` may write now. Otherwise its `resume` is called later. While another
  /// source's line is open, a source that `insist`s waits for at most a second, and one that does
  /// not waits until that line ends.
  bool take_turn(Source& source, bool insist);
  /// Queues `bytes`, after a newline if another source's line is unfinished. `source` is null for
  /// accel's own messages.
  void write(Source* source, std::string_view bytes, Line line = Line::ended);
  /// Queues `bytes` without regard to lines. This is for messages to the accel at the other end of
  /// ssh or mpirun, which removes them from the stream again.
  void write_raw(std::string_view bytes);
  /// Forgets a source that has closed, so that no other source waits for the end of its line.
  void release(Source& source);

  /// If the queue was full at the last call and still is, and whatever reads this stream, such as a
  /// pager, has read nothing in between, discards all queued and future output and returns true.
  /// With `any`, the queue need not be full.
  bool drop_if_stuck(bool any);

  /// Calls `callback` once all queued output has been written to the descriptor.
  void when_drained(std::function<void()> callback);

 private:
  struct Queue;

  void await_writer();
  void resume_waiters();

  int fd_;
  bool is_terminal_;
  std::function<void(int)> on_failure_;
  std::function<void()> on_drained_;
  std::shared_ptr<Queue> queue_;
  Watch writer_event_;
  Source* owner_ = nullptr;  ///< The source whose line is unfinished, if there is one.
  /// The number of chunks written at the last `drop_if_stuck`, if output was waiting then.
  std::optional<std::size_t> stuck_at_;
  Line line_ = Line::ended;
  std::vector<Source*> waiters_;
  Timer open_line_timeout_;
  Timer wake_up_;
};

/// accel's stdout and stderr. If both go to the same file, pipe or terminal, they share a Console.
class Consoles {
 public:
  Consoles(asio::io_context& io, const std::function<void(int)>& on_failure);

  Console& out() { return out_ ? *out_ : err_; }
  Console& err() { return err_; }
  bool is_full() { return out().is_full() || err_.is_full(); }
  void when_drained(std::function<void()> callback);

 private:
  Console err_;
  std::unique_ptr<Console> out_;
};

}  // namespace accel::supervise
