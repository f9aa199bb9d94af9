#pragma once

#include <functional>
#include <string>
#include <vector>

namespace accel::fuzz {

/// One parser, with the code that trusts what it returns. A finding is a crash, a sanitizer's
/// report, an exception, or a long time.
struct Target {
  const char* name;
  std::vector<std::string> samples;  ///< Sound inputs, in JSON.
  std::function<void(const std::string& bytes)> take;
};

inline std::vector<Target>& targets() {
  static std::vector<Target> all;
  return all;
}

/// Returns a value, so that a file can call it at its top level.
inline bool add(Target target) { return targets().push_back(std::move(target)), true; }

/// A folder of this process's own.
const std::string& scratch();

}  // namespace accel::fuzz
