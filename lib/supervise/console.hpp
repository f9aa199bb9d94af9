#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/events.hpp"

namespace accel::supervise {

/// accel's stdout or stderr, shared by many speakers whose lines must not mix. Writing never blocks
/// the event loop: a thread does it, since the descriptor is also the shell's and must stay
/// blocking.
class Console {
 public:
  class Speaker {
   public:
    /// A turn that was refused may now be had.
    virtual void resume() = 0;
    /// The streams of one process have the same number, and never wait for each other.
    virtual int process() const = 0;

   protected:
    ~Speaker() = default;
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
  /// Whether the reader has fallen so far behind that speakers must wait.
  bool is_full() const;
  bool is_mid_line(const Speaker& speaker) const { return owner_ == &speaker; }

  /// Whether `speaker` may write now; if not, it is resumed later. One that does not `insist` waits
  /// for as long as another's line stays open.
  bool take_turn(Speaker& speaker, bool insist);
  /// Starts a new line first if another speaker's is open. A null speaker is accel itself.
  void write(Speaker* speaker, std::string_view bytes, Line line = Line::ended);
  /// The speaker has no more to say.
  void release(Speaker& speaker);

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
  Watch writer_news_;
  Speaker* owner_ = nullptr;
  Line line_ = Line::ended;
  std::vector<Speaker*> waiters_;
  Timer patience_;
  Timer wake_up_;
};

/// accel's stdout and stderr. If both lead to the same place they are one Console.
class Consoles {
 public:
  Consoles(asio::io_context& io, const std::function<void(int)>& on_failure);

  Console& out() { return out_ ? *out_ : err_; }
  Console& err() { return err_; }
  void when_drained(std::function<void()> callback);

 private:
  Console err_;
  std::unique_ptr<Console> out_;
};

}  // namespace accel::supervise
