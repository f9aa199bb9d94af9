#include "process/stack.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <ranges>
#include <sstream>
#include <string_view>

namespace accel::detail {
namespace {

/// Prefixes of the standard library's frames between a std::function or a std::thread and the
/// function that it calls. Stacks leave these frames out.
const std::initializer_list<std::string_view> kWrapperFrames{"std::_", "std::function", "__invoke",
                                                             "_M_"};
/// Prefixes of the file names of LibTorch and of the libraries that it calls.
const std::initializer_list<std::string_view> kTorch{"libtorch",  "libc10",   "libmkl", "libcuda",
                                                     "libcublas", "libcudnn", "libnccl"};
constexpr std::string_view kRuntime = "libaccel.so";

/// Identifies stack frames of a library's inline or template code, which is compiled into the
/// user's program: by the `folder` of the library's headers, or else by its namespace, `scope`.
struct Headers {
  std::string_view library;
  std::string_view folder;
  std::string_view scope;
};

constexpr std::array<Headers, 7> kHeaders{{
    {kRuntime, "include/accel/", "accel::"},
    {"libtorch_cpu.so", "include/ATen/", "at::"},
    {"libtorch_cpu.so", "include/torch/", "torch::"},
    {"libc10.so", "include/c10/", "c10::"},
    {"libstdc++.so", "include/c++/", "std::"},
    {"libc.so", "include/bits/", ""},
    {"libc.so", "-linux-gnu/bits/", ""},
}};

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return text.starts_with(prefix); });
}

std::string_view file_name(const char* path_or_null) {
  const std::string_view path = path_or_null ? path_or_null : "";
  return path.substr(path.rfind('/') + 1);
}

/// Returns the name that the dynamic linker has for `address`, or else an offset for addr2line.
std::string exported_name(const char* address, const Dl_info& place) {
  if (!place.dli_sname) {
    std::ostringstream text;
    text << "0x" << std::hex << address - static_cast<const char*>(place.dli_fbase);
    return text.str();
  }
  const std::unique_ptr<char, decltype(&std::free)> readable(
      abi::__cxa_demangle(place.dli_sname, nullptr, nullptr, nullptr), std::free);
  const std::string_view name = readable ? readable.get() : place.dli_sname;
  return std::string(name.substr(0, name.find('(')));
}

/// Returns the library from whose header the frame's code came, or nothing for the program's own
/// code. If the frame has no source file, the function's namespace decides.
std::string_view library_of(const protocol::Frame& frame) {
  for (const auto& [library, folder, scope] : kHeaders) {
    const bool found = frame.line > 0 ? frame.file.find(folder) != std::string::npos
                                      : !scope.empty() && frame.function.starts_with(scope);
    if (found) return library;
  }
  return {};
}

/// Returns the frames at one address. There are several if calls were inlined there.
protocol::Stack frames_at(const char* address, const Dl_info& place, bool read_symbols) {
  auto frames = read_symbols ? describe_code(address) : protocol::Stack();
  if (frames.empty()) frames.push_back({.function = exported_name(address, place)});
  std::erase_if(frames,
                [](auto& frame) { return starts_with_any(frame.function, kWrapperFrames); });

  const std::string_view object = file_name(place.dli_fname);
  for (auto& frame : frames) {
    const auto library = object.starts_with("libaccel_runtime.") ? kRuntime
                         : read_symbols                          ? library_of(frame)
                                                                 : object;
    if (!library.empty()) frame.line = 0;
    const auto file = frame.line > 0 ? file_name(frame.file.c_str()) : object;
    frame.file = std::string(library.empty() ? file : library);
  }
  return frames;
}

}  // namespace

void prepare_backtrace() {
  void* address = nullptr;
  backtrace(&address, 1);
}

std::span<void*> stack_from(const void* innermost, Addresses& addresses) {
  const auto stack = std::span(addresses).first(backtrace(addresses.data(), addresses.size()));
  const auto first = std::ranges::find(stack, innermost);
  return first == stack.end() ? stack : std::span(first, stack.end());
}

protocol::Stack frames_of(std::span<void* const> addresses) {
  protocol::Stack stack;
  std::string_view inside;
  for (void* const next : addresses | std::views::reverse) {
    // A return address may already belong to the next line or function, so look at the byte before
    // it, which is part of the call instruction.
    const char* address = static_cast<const char*>(next) - 1;
    Dl_info place{};
    dladdr(address, &place);
    const auto file = file_name(place.dli_fname);
    if (starts_with_any(file, {"libstdc++", "libgcc_s"})) continue;

    const bool torch = starts_with_any(file, kTorch);
    const bool libc = starts_with_any(file, {"libc.", "libc-", "libpthread"});
    const std::string_view library = torch ? "torch" : libc ? "libc" : "";
    if ((libc && stack.empty()) || (!library.empty() && library == inside)) continue;
    inside = library;
    // Skip the outermost frame, which is _start or the C library's start of a thread.
    if (next == addresses.back() && !torch) continue;

    // Symbols are not read for LibTorch or the C library. LibTorch's symbol table takes seconds.
    const auto frames = frames_at(address, place, /*read_symbols=*/library.empty());
    stack.insert(stack.begin(), frames.begin(), frames.end());
  }
  return stack;
}

std::string format_stack(std::span<void* const> addresses) {
  std::string text;
  for (const auto& frame : frames_of(addresses)) {
    text += "  " + frame.function;
    if (!frame.file.empty()) text += (frame.line > 0 ? " at " : " in ") + frame.file;
    text += frame.line > 0 ? ":" + std::to_string(frame.line) + "\n" : "\n";
  }
  return text;
}

}  // namespace accel::detail
