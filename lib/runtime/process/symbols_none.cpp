// Without cpptrace, stacks have only the names that the dynamic linker knows.
#include "process/stack.hpp"

namespace accel::detail {

protocol::Stack describe_code(const void*) { return {}; }

}  // namespace accel::detail
