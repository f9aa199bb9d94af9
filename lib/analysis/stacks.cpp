#include "analysis/stacks.hpp"

#include <algorithm>
#include <span>

#include <fmt/format.h>

#include "base/text.hpp"

namespace accel::analysis {
namespace {

using protocol::Frame;

constexpr std::string_view kPython = "Python";

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

/// What follows site-packages/ or dist-packages/; empty if the file is elsewhere.
std::string_view within_packages(std::string_view path) {
  for (const std::string_view folder : {"/site-packages/", "/dist-packages/"}) {
    if (const std::size_t at = path.rfind(folder); at != path.npos)
      return path.substr(at + folder.size());
  }
  return "";
}

/// "re/__init__.py" for a file of the standard library, and otherwise the file's name.
std::string_view within_python(std::string_view path) {
  const std::size_t at = path.rfind("/lib/python3");
  return at == path.npos ? file_name(path) : path.substr(path.find('/', at + 5) + 1);
}

std::string one_line(std::string_view text) {
  constexpr std::size_t kLongest = 200;
  return text::replace_all(text::printable(text.substr(0, kLongest)), "\n", " ") +
         (text.size() > kLongest ? "..." : "");
}

std::string place_of(const Frame& frame, std::string_view file) {
  return one_line(file) + (frame.line > 0 ? fmt::format(":{}", frame.line) : "") + " in " +
         one_line(frame.function);
}

/// A run of frames inside libraries is shown by its innermost, and by the call that entered it.
std::string fold_libraries(std::span<const Frame> frames) {
  const Frame& inner = frames.front();
  const std::string_view in_package = within_packages(inner.file);
  std::string line = place_of(inner, in_package.empty() ? within_python(inner.file) : in_package);
  if (frames.size() == 1) return line;
  text::Strings libraries;
  for (const Frame& frame : frames.subspan(1)) {
    std::string library = one_line(library_of(frame.file));
    if (std::ranges::count(libraries, library) == 0) libraries.push_back(std::move(library));
  }
  return fmt::format("{}, under {} of {}", line, text::count(std::ssize(frames) - 1, "frame"),
                     text::list(libraries));
}

}  // namespace

std::string library_of(std::string_view file) {
  if (const std::string_view path = within_packages(file); !path.empty()) {
    return std::string(path.substr(0, path.find('/')));
  }
  if (text::contains(file, "/lib/python3") || file.starts_with("<frozen ")) {
    return std::string(kPython);
  }
  if (text::contains(file, "/accel_launch/")) return "accel";
  const std::string_view name = file_name(file);
  const bool native = name.ends_with(".so") || text::contains(name, ".so.");
  return std::string(native ? name.substr(0, name.find(".so")) : "");
}

const Frame* users_frame(const protocol::Stack& stack) {
  const auto distance = [](const Frame& frame) {
    const std::string library = library_of(frame.file);
    return library.empty() ? 0 : library == "torch" || library == kPython ? 2 : 1;
  };
  // A console script's only frame of its own is the stub that calls the package.
  const bool stub = stack.size() > 1 && text::contains(stack.back().file, "/bin/");
  const auto nearest = std::ranges::min_element(stack.begin(), stack.end() - stub, {}, distance);
  return stack.empty() ? nullptr : &*nearest;
}

std::string site_of(const protocol::Stack& stack) {
  const Frame* frame = users_frame(stack);
  return frame ? place_of(*frame, file_name(frame->file)) : "";
}

std::string fold(const protocol::Stack& stack) {
  const Frame* const nearest = users_frame(stack);
  const auto is_shown = [&](const Frame& frame) {
    return &frame == nearest || library_of(frame.file).empty();
  };
  text::Strings lines;
  for (auto frame = stack.begin(); frame != stack.end();) {
    if (!is_shown(*frame)) {
      const auto end = std::find_if(frame, stack.end(), is_shown);
      // What merely starts a program or a thread says nothing.
      if (end != stack.end()) lines.push_back(fold_libraries({frame, end}));
      frame = end;
      continue;
    }
    const std::string code = frame->code.empty() ? "" : ": " + one_line(frame->code);
    lines.push_back(place_of(*frame, frame->file) + code);
    ++frame;
  }
  constexpr std::ptrdiff_t kInner = 10, kOuter = 4;
  if (const std::ptrdiff_t surplus = std::ssize(lines) - kInner - kOuter; surplus > 1) {
    lines.erase(lines.begin() + kInner + 1, lines.end() - kOuter);
    lines[kInner] = fmt::format("... {} more", surplus);
  }
  return text::join(lines, "\n");
}

std::vector<protocol::Thread> read_dump(std::string_view dump) {
  constexpr std::string_view kFile = "  File \"", kLine = "\", line ", kIn = " in ";
  std::vector<protocol::Thread> threads;
  for (const std::string& whole : text::split(dump, "\n")) {
    const std::string_view line = whole;
    if (line.ends_with("(most recent call first):")) threads.emplace_back();
    const std::size_t number = line.rfind(kLine), function = line.find(kIn, number);
    if (threads.empty() || !line.starts_with(kFile) || function == line.npos) continue;
    const std::size_t digits = number + kLine.size();
    Frame frame{
        std::string(line.substr(kFile.size(), number - kFile.size())),
        static_cast<int>(text::to_integer(line.substr(digits, function - digits)).value_or(0)),
        std::string(line.substr(function + kIn.size()))};
    threads.back().stack.push_back(frame);
  }
  const auto is_observers = [](const Frame& frame) {
    return text::contains(frame.file, "/_accel_observer/");
  };
  std::erase_if(threads, [&](const protocol::Thread& thread) {
    return !thread.stack.empty() && is_observers(thread.stack.back());
  });
  for (protocol::Thread& thread : threads) std::erase_if(thread.stack, is_observers);
  std::ranges::reverse(threads);  // Python lists the newest first.
  return threads;
}

}  // namespace accel::analysis
