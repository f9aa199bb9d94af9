#include "base/log.hpp"

#include <unistd.h>

#include <cstdlib>
#include <utility>

#include <spdlog/details/null_mutex.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>

#include "base/os/fd.hpp"

namespace accel::log {
namespace {

std::function<void(std::string_view)> destination = [](std::string_view line) {
  write_all(STDERR_FILENO, line);
};

Diversion::Taker diversion;

/// Hands over each message as one piece, so that it cannot mix with workers' output.
class LineSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    const bool warning = message.level == spdlog::level::warn;
    if (diversion) {
      const Level other = message.level == spdlog::level::err ? Level::error : Level::info;
      return diversion(warning ? Level::warning : other,
                       {message.payload.data(), message.payload.size()});
    }
    std::string line = warning ? "accel: warning:" : "accel:";
    if (use_colour(STDERR_FILENO)) {
      const int colour = message.level == spdlog::level::err ? 31 : warning ? 33 : 36;
      line = "\x1b[1;" + std::to_string(colour) + "m" + line + "\x1b[0m";
    }
    destination(line + " " + std::string(message.payload.data(), message.payload.size()) + "\n");
  }
  void flush_() override {}
};

spdlog::logger& logger() {
  static spdlog::logger instance("accel", std::make_shared<LineSink>());
  return instance;
}

void say(spdlog::level::level_enum level, std::string_view message) {
  logger().log(level, spdlog::string_view_t(message.data(), message.size()));
}

}  // namespace

void info(std::string_view message) { say(spdlog::level::info, message); }
void warn(std::string_view message) { say(spdlog::level::warn, message); }
void error(std::string_view message) { say(spdlog::level::err, message); }

void be_quiet() { logger().set_level(spdlog::level::warn); }

bool use_colour(int fd) {
  const char* refusal = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return isatty(fd) && !(refusal && *refusal) && terminal && std::string_view(terminal) != "dumb";
}

Redirect::Redirect(std::function<void(std::string_view)> sink)
    : previous_(std::exchange(destination, std::move(sink))) {}

Redirect::~Redirect() { destination = std::move(previous_); }

Diversion::Diversion(Taker taker) : previous_(std::exchange(diversion, std::move(taker))) {}

Diversion::~Diversion() { diversion = std::move(previous_); }

}  // namespace accel::log
