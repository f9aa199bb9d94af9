#include "base/error.hpp"

#include <system_error>

namespace accel {

std::string errno_text(int number) { return std::generic_category().message(number); }

void throw_errno(std::string_view what, int number) {
  throw Error(std::string(what) + ": " + errno_text(number), kExitFailure);
}

}  // namespace accel
