// Replaces symbols_cpptrace.cpp in builds without cpptrace, whose stacks show only exported names.
#include "process/stack.hpp"

namespace accel::detail {

protocol::Stack describe_code(const void*) { return {}; }

}  // namespace accel::detail
