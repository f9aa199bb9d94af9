#include "process/stack.hpp"

#include <cxxabi.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <ranges>
#include <sstream>
#include <string_view>

namespace accel::detail {
namespace {

/// The frames between a std::function or a std::thread and what it calls.
const std::initializer_list<std::string_view> kPlumbing{"std::_", "std::function", "__invoke",
                                                        "_M_"};

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return text.starts_with(prefix); });
}

std::string_view file_name(const Dl_info& place) {
  const std::string_view path = place.dli_fname ? place.dli_fname : "";
  return path.substr(path.rfind('/') + 1);
}

/// What the dynamic linker knows: an exported name, or else an offset for addr2line.
std::string describe_export(const char* address, const Dl_info& place) {
  std::ostringstream text;
  if (place.dli_sname) {
    const std::unique_ptr<char, decltype(&std::free)> readable(
        abi::__cxa_demangle(place.dli_sname, nullptr, nullptr, nullptr), std::free);
    const std::string_view name = readable ? readable.get() : place.dli_sname;
    text << name.substr(0, name.find('('));
  } else {
    text << "0x" << std::hex << address - static_cast<const char*>(place.dli_fbase);
  }
  if (!file_name(place).empty()) text << " in " << file_name(place);
  return text.str();
}

}  // namespace

std::string format_stack(std::span<void* const> addresses) {
  std::string text;
  std::string_view inside;
  for (void* const next : addresses | std::views::reverse) {
    // A return address may already belong to the next line, or the next function.
    const char* address = static_cast<const char*>(next) - 1;
    Dl_info place{};
    dladdr(address, &place);
    const auto file = file_name(place);
    if (starts_with_any(file, {"libstdc++", "libgcc_s"})) continue;

    const bool torch = starts_with_any(file, {"libtorch", "libc10", "libmkl"});
    const bool libc = starts_with_any(file, {"libc.", "libc-", "libpthread"});
    const std::string_view library = torch ? "torch" : libc ? "libc" : "";
    if ((libc && text.empty()) || (!library.empty() && library == inside)) continue;
    inside = library;
    // The outermost frame is _start, or the C library's start of a thread.
    if (next == addresses.back() && !torch) continue;

    // LibTorch's own symbol table takes seconds to read.
    auto lines = library.empty() ? describe_code(address) : std::vector<std::string>();
    if (lines.empty()) lines.push_back(describe_export(address, place));
    for (const auto& line : lines | std::views::reverse) {
      if (!starts_with_any(line, kPlumbing)) text.insert(0, "  " + line + "\n");
    }
  }
  return text;
}

}  // namespace accel::detail
