#include <cpptrace/basic.hpp>
#include <cpptrace/utils.hpp>

#include "process/stack.hpp"

namespace accel::detail {

std::vector<std::string> describe_code(const void* address) {
  std::vector<std::string> lines;
  const cpptrace::raw_trace trace{{reinterpret_cast<cpptrace::frame_ptr>(address)}};
  for (const auto& frame : trace.resolve()) {
    if (frame.symbol.empty()) continue;
    const auto name = cpptrace::prune_symbol(frame.symbol);
    const auto file = cpptrace::basename(frame.filename);
    lines.push_back(frame.line.has_value()
                        ? name + " at " + file + ":" + std::to_string(frame.line.value())
                        : name + " in " + file);
  }
  return lines;
}

}  // namespace accel::detail
