// accel's own messages, which spdlog writes to stderr behind "accel: " and to the job's accel.log.
#pragma once

#include <functional>
#include <string_view>
#include <type_traits>
#include <utility>

#include <fmt/format.h>

namespace accel::log {

/// spdlog's levels, with spdlog's numbers. They are repeated here so that only log.cpp compiles
/// spdlog's headers. `debug` is the trace of accel's own steps, which --verbose shows.
enum class Level { debug = 1, info, warning, error };

/// Logs `message` without treating it as a format string. Messages quote users' text, so every
/// control character except newline and tab is shown escaped.
void say(Level level, std::string_view message);
inline void debug(std::string_view message) { say(Level::debug, message); }
inline void info(std::string_view message) { say(Level::info, message); }
inline void warn(std::string_view message) { say(Level::warning, message); }
inline void error(std::string_view message) { say(Level::error, message); }

// The same functions with a format string, as in log::info("rank {} has started", rank).
template <typename First, typename... Rest>
void debug(fmt::format_string<const First&, const Rest&...> format, const First& first,
           const Rest&... rest) {
  debug(fmt::format(format, first, rest...));
}
template <typename First, typename... Rest>
void info(fmt::format_string<const First&, const Rest&...> format, const First& first,
          const Rest&... rest) {
  info(fmt::format(format, first, rest...));
}
template <typename First, typename... Rest>
void warn(fmt::format_string<const First&, const Rest&...> format, const First& first,
          const Rest&... rest) {
  warn(fmt::format(format, first, rest...));
}
template <typename First, typename... Rest>
void error(fmt::format_string<const First&, const Rest&...> format, const First& first,
           const Rest&... rest) {
  error(fmt::format(format, first, rest...));
}

/// Sets the lowest level that the console shows, which is `info` at first. At `debug`, each line
/// starts with the time.
void set_level(Level lowest);

/// True if `fd` is a terminal on which the user has not turned colours off.
bool use_colour(int fd);

using Writer = std::function<void(std::string_view bytes)>;
using Diversion = std::function<void(Level level, std::string_view message)>;

/// Is called with each formatted log line that is meant for the terminal. The default writes to
/// stderr and may block, so the supervisor installs a writer that queues the line.
extern Writer console;
/// If set, receives the console's messages in place of `console`, without prefix or colour. A
/// launcher behind ssh uses this to send its messages to the accel that started it.
extern Diversion diversion;
/// If set, is called with a dated line for every message, whatever `set_level` says. This is how
/// accel.log is written.
extern Writer file;

/// Replaces `console`, `diversion` or `file`, and restores the previous value when destroyed.
template <typename Hook>
class Override {
 public:
  Override(Hook& hook, std::type_identity_t<Hook> replacement)
      : hook_(hook), previous_(std::exchange(hook, std::move(replacement))) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { hook_ = std::move(previous_); }

 private:
  Hook& hook_;
  Hook previous_;
};

}  // namespace accel::log
