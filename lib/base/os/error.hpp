// accel's exit codes, the Error type for messages to the user, and helpers for failed system calls.
#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>

namespace accel {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;
inline constexpr int kExitTimeout = 124;
inline constexpr int kExitNotExecutable = 126;
inline constexpr int kExitNotFound = 127;
inline constexpr int kExitSignalBase = 128;

/// An error that ends accel with a message and an exit code. The message says what happened, where,
/// and what to do next. Several problems take one line each.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, int exit_code = kExitUsage)
      : std::runtime_error(message), exit_code_(exit_code) {}

  int exit_code() const { return exit_code_; }

 private:
  int exit_code_;
};

/// Returns the code that accel exits with when `error` ends it.
inline int exit_code_of(const std::exception& error) {
  const auto* own = dynamic_cast<const Error*>(&error);
  return own ? own->exit_code() : kExitFailure;
}

/// Returns the text of an errno value, such as "No such file or directory".
inline std::string errno_text(int number = errno) {
  return std::generic_category().message(number);
}

/// Throws a std::system_error that reads "WHAT: errno's text". For system calls whose failure is
/// not caused by the user's input.
[[noreturn]] inline void throw_errno(const std::string& what, int number = errno) {
  throw std::system_error(number, std::generic_category(), what);
}

/// Returns the result of a system call, or throws a std::system_error if the result is negative.
template <typename Result>
Result checked(Result result, const char* what) {
  if (result < 0) throw_errno(what);
  return result;
}

}  // namespace accel
