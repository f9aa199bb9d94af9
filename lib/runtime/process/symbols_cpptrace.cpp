// Reads function names and source lines from debug information, with the cpptrace library.
#include <cpptrace/basic.hpp>
#include <cpptrace/utils.hpp>

#include "process/stack.hpp"

namespace accel::detail {

protocol::Stack describe_code(const void* address) {
  protocol::Stack frames;
  const cpptrace::raw_trace trace{{reinterpret_cast<cpptrace::frame_ptr>(address)}};
  for (const auto& frame : trace.resolve()) {
    if (frame.symbol.empty()) continue;
    frames.push_back({.file = frame.filename,
                      .line = static_cast<int>(frame.line.value_or(0)),
                      .function = cpptrace::prune_symbol(frame.symbol)});
  }
  return frames;
}

}  // namespace accel::detail
