// Reads what the user types for a debugger, from this process's standard input.
#pragma once

#include <sys/ioctl.h>
#include <sys/types.h>
#include <termios.h>

#include <optional>
#include <string>

#include "base/os/fd.hpp"

namespace accel::supervise {

/// Standard input may be a terminal, a pipe or a file. No method blocks.
class Keyboard {
 public:
  /// `job` is the process that the user's shell knows, and moves to the background.
  explicit Keyboard(pid_t job);
  Keyboard(const Keyboard&) = delete;
  Keyboard& operator=(const Keyboard&) = delete;
  ~Keyboard() { release(); }

  bool is_terminal() const { return is_terminal_; }
  winsize size() const;
  /// True if the terminal belongs to the shell or to another job at the moment.
  bool is_in_background() const;
  /// True if no more input will ever come.
  bool has_ended();
  /// True if input has come that `take_line` has yet to return.
  bool has_input();

  /// Makes a terminal pass on each key at once and without an echo, Ctrl-C included, because the
  /// rank does its own line editing. Call it repeatedly, since a shell resets the modes at `fg`.
  void capture();
  /// Gives a terminal its earlier modes back.
  void release();

  /// Returns true once if the user has pressed Ctrl-C, which discards what was typed ahead.
  bool take_interrupt();
  /// Returns the input that has come, up to the end of its first line. The rest of a pipe or a file
  /// stays unread, because it may be meant for the program.
  std::string take_line();

 private:
  void read_input();

  pid_t job_;
  bool is_terminal_;
  Fd reopened_;  ///< A non-blocking descriptor for standard input, if one could be opened.
  std::optional<termios> earlier_modes_;  ///< Set while the terminal is captured.
  std::string unread_;
  bool is_mid_line_ = false;
  bool at_end_ = false;
};

}  // namespace accel::supervise
