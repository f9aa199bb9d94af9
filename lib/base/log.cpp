#include "base/log.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include <spdlog/details/null_mutex.h>
#include <spdlog/logger.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/base_sink.h>

#include "base/os/fd.hpp"
#include "base/text.hpp"

namespace accel::log {

Writer console = [](std::string_view bytes) { write_all(STDERR_FILENO, bytes); };
Diversion diversion;
Writer file;

namespace {

using spdlog::details::log_msg;
using spdlog::level::level_enum;

static_assert(static_cast<level_enum>(Level::debug) == spdlog::level::debug &&
              static_cast<level_enum>(Level::error) == spdlog::level::err);

/// The base of FileSink and ConsoleSink. It takes no lock, because the Writer that a sink calls may
/// itself log a message.
class LineSink : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 protected:
  std::string line_of(const log_msg& message) {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    return {line.data(), line.size()};
  }

  void flush_() override {}
};

class FileSink final : public LineSink {
 public:
  FileSink() { set_pattern("%Y-%m-%d %T.%e %l: %v"); }

 private:
  void sink_it_(const log_msg& message) override {
    if (file) file(line_of(message));
  }
};

/// The pattern flag %w, which writes "warning: " for a warning and nothing for other levels.
class WarningFlag final : public spdlog::custom_flag_formatter {
 public:
  void format(const log_msg& message, const std::tm& /*time*/,
              spdlog::memory_buf_t& line) override {
    if (message.level == spdlog::level::warn) line.append(std::string_view("warning: "));
  }

  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<WarningFlag>();
  }
};

/// Passes log lines to `console` or `diversion`. spdlog's own colour sinks write only to a FILE,
/// which may block, so this sink inserts the colour itself where the pattern has %^ and %$.
class ConsoleSink final : public LineSink {
 public:
  ConsoleSink() { show_from(spdlog::level::info); }

  void show_from(level_enum lowest) {
    set_level(lowest);
    auto formatter = std::make_unique<spdlog::pattern_formatter>();
    formatter->add_flag<WarningFlag>('w').set_pattern(
        lowest == spdlog::level::debug ? "%T.%e %^%n:%$ %w%v" : "%^%n:%$ %w%v");
    set_formatter(std::move(formatter));
  }

 private:
  static const char* colour_of(level_enum level) {
    switch (level) {
      case spdlog::level::debug: return "\x1b[36m";   // Cyan
      case spdlog::level::info: return "\x1b[1;36m";  // Bold cyan; green would suggest success.
      case spdlog::level::warn: return "\x1b[1;33m";  // Bold yellow
      default: return "\x1b[1;31m";                   // Bold red
    }
  }

  void sink_it_(const log_msg& message) override {
    if (diversion) {
      return diversion(static_cast<Level>(message.level),
                       {message.payload.data(), message.payload.size()});
    }
    std::string line = line_of(message);
    static const bool coloured = use_colour(STDERR_FILENO);
    if (coloured) {
      line.insert(message.color_range_end, "\x1b[m");
      line.insert(message.color_range_start, colour_of(message.level));
    }
    console(line);
  }
};

/// The logger passes on every level, and each sink applies its own.
struct Logging {
  std::shared_ptr<ConsoleSink> console_sink = std::make_shared<ConsoleSink>();
  spdlog::logger logger{"accel", {std::make_shared<FileSink>(), console_sink}};

  Logging() { logger.set_level(spdlog::level::debug); }
};

Logging& logging() {
  static Logging instance;
  return instance;
}

/// A level that another host has sent may be any number, so it is clamped.
level_enum to_spdlog(Level level) {
  return static_cast<level_enum>(std::clamp(level, Level::debug, Level::error));
}

}  // namespace

void say(Level level, std::string_view message) {
  logging().logger.log(to_spdlog(level), text::escaped(message, /*except=*/"\n\t"));
}

void set_level(Level lowest) { logging().console_sink->show_from(to_spdlog(lowest)); }

bool use_colour(int fd) {
  const char* no_color = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return isatty(fd) && !(no_color && *no_color) && terminal && std::string_view(terminal) != "dumb";
}

}  // namespace accel::log
