// accel's own words. They go to stderr behind "accel: ".
#pragma once

#include <functional>
#include <string_view>

namespace accel::log {

void info(std::string_view message);
void warn(std::string_view message);
void error(std::string_view message);

/// Drops `info` from now on.
void be_quiet();

/// Whether `fd` is a terminal on which the user has not turned colours off.
bool use_colour(int fd);

/// While one lives, finished lines go to `sink` instead of stderr.
class Redirect {
 public:
  explicit Redirect(std::function<void(std::string_view)> sink);
  Redirect(const Redirect&) = delete;
  Redirect& operator=(const Redirect&) = delete;
  ~Redirect();

 private:
  std::function<void(std::string_view)> previous_;
};

enum class Level { info, warning, error };

/// While one lives, messages go to `taker` and nowhere else.
class Diversion {
 public:
  using Taker = std::function<void(Level level, std::string_view message)>;

  explicit Diversion(Taker taker);
  Diversion(const Diversion&) = delete;
  Diversion& operator=(const Diversion&) = delete;
  ~Diversion();

 private:
  Taker previous_;
};

}  // namespace accel::log
