#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/events.hpp"

namespace accel::supervise {

/// accel's stdout or stderr, shared by many sources whose lines must not mix. Writing never blocks
/// the event loop: a thread does it, since the descriptor is also the shell's and must stay
/// blocking.
class Console {
 public:
  class Source {
   public:
    /// A turn that was refused may now be had.
    virtual void resume() = 0;
    /// The streams of one process have the same number, and never wait for each other.
    virtual int process() const = 0;

   protected:
    ~Source() = default;
  };

  /// How a write leaves the current line.
  enum class Line {
    ended,
    open,      ///< Others wait for its end, up to a second.
    yielding,  ///< A progress bar, or the end of a stream: others break it at once.
  };

  /// `on_failure` gets the errno of the first write that fails. Later output is dropped.
  Console(asio::io_context& io, int fd, std::function<void(int)> on_failure);
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console();

  int fd() const { return fd_; }
  bool is_terminal() const { return is_terminal_; }
  /// Whether the reader has fallen so far behind that sources must wait.
  bool is_full() const;
  bool is_mid_line(const Source& source) const { return owner_ == &source; }

  /// Whether `source` may write now; if not, it is resumed later. One that does not `insist` waits
  /// for as long as another's line stays open.
  bool take_turn(Source& source, bool insist);
  /// Starts a new line first if another source's is open. A null source is accel itself.
  void write(Source* source, std::string_view bytes, Line line = Line::ended);
  /// For bytes that the reader takes out again, and which so belong to no line.
  void write_aside(std::string_view bytes);
  /// The source has no more to say.
  void release(Source& source);

  /// Drops all output from now on, and returns true, if none was written since the last call
  /// although the queue was full or, with `any`, not empty.
  bool drop_if_stuck(bool any);

  /// Calls back once all that was written has reached the descriptor.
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
  Source* owner_ = nullptr;
  std::optional<std::size_t> stuck_at_;
  Line line_ = Line::ended;
  std::vector<Source*> waiters_;
  Timer patience_;
  Timer wake_up_;
};

/// accel's stdout and stderr. If both lead to the same place they are one Console.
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
