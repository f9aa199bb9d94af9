#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <string_view>

namespace accel {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;
inline constexpr int kExitTimeout = 124;
inline constexpr int kExitNotExecutable = 126;
inline constexpr int kExitNotFound = 127;
inline constexpr int kExitSignalBase = 128;

/// Ends accel. The message says what happened, where, and what to do next; several problems take a
/// line each.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, int exit_code = kExitUsage)
      : std::runtime_error(message), exit_code_(exit_code) {}

  int exit_code() const { return exit_code_; }

 private:
  int exit_code_;
};

/// "No such file or directory", and so on.
std::string errno_text(int number = errno);

/// Throws "WHAT: errno's text" for a system call that failed through no fault of the user's input.
[[noreturn]] void throw_errno(std::string_view what, int number = errno);

}  // namespace accel
