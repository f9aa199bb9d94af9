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

/// What accel exits with if `error` ends it.
inline int exit_code_of(const std::exception& error) {
  const auto* own = dynamic_cast<const Error*>(&error);
  return own ? own->exit_code() : kExitFailure;
}

/// "No such file or directory", and so on.
inline std::string errno_text(int number = errno) {
  return std::generic_category().message(number);
}

/// Throws "WHAT: errno's text" for a system call that failed through no fault of the user's input.
[[noreturn]] inline void throw_errno(const std::string& what, int number = errno) {
  throw std::system_error(number, std::generic_category(), what);
}

/// Passes on the result of a system call, or throws if it says that the call failed.
template <typename Result>
Result checked(Result result, const char* what) {
  if (result < 0) throw_errno(what);
  return result;
}

}  // namespace accel
