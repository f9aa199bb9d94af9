#include "diagnose/last_words.hpp"

#include <algorithm>
#include <cctype>
#include <span>

#include "base/text.hpp"

namespace accel::diagnose {
namespace {

using text::contains;
using text::Strings;
using Lines = std::span<const std::string>;

constexpr std::string_view kPythonCrash = "Fatal Python error: ";
constexpr std::size_t kLongestLine = 400;
constexpr std::size_t kMessageLines = 6;
constexpr std::size_t kStackLines = 20;

bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return contains(text, part); });
}

/// Lines as a terminal would leave them, without PyTorch's "[rank3]: " and without empty ones.
Strings clean_lines(std::string_view output) {
  Strings lines;
  for (const std::string& raw : text::split(output, "\n")) {
    std::string_view view = text::trim(raw, "\r");
    view.remove_prefix(view.rfind('\r') + 1);
    if (view.starts_with("[rank") && contains(view.substr(0, 14), "]:")) {
      view.remove_prefix(view.find("]:") + 2);
      if (view.starts_with(' ')) view.remove_prefix(1);
    }
    std::string line = text::printable(view.substr(0, kLongestLine));
    if (view.size() > kLongestLine) line += "...";
    if (!text::trim(line).empty()) lines.push_back(std::move(line));
  }
  return lines;
}

Lines first(Lines lines, std::size_t most) { return lines.first(std::min(most, lines.size())); }
Lines last(Lines lines, std::size_t most) { return lines.last(std::min(most, lines.size())); }
std::string joined(Lines lines) { return text::join({lines.begin(), lines.end()}, "\n"); }

bool blames_peer(std::string_view error) {
  const std::string words = text::lower(error);
  if (contains_any(words, {"connection closed by peer", "lost its connection to rank",
                           "ncclremoteerror", "remote process exited", "communicator was aborted",
                           "watchdog caught collective operation timeout"})) {
    return true;
  }
  // This is also what the script's own download or database call says.
  if (contains(words, "connection reset by peer")) {
    return !contains_any(words, {"connectionreseterror", "http", "urllib", "ssl"});
  }
  return contains_any(words, {"gloo", "nccl", "tcpstore", "distnetworkerror", "diststoreerror"}) &&
         contains_any(words, {"broken pipe", "connection refused", "connection was likely closed",
                              "connection closed", "failed to recv", "timed out waiting"});
}

/// One Python traceback among the lines.
struct Traceback {
  bool chained = false;  ///< Raised while the one before it was being handled.
  Lines frame;           ///< The innermost frame in the user's own code, if there is one.
  Lines message;
  std::size_t end = 0;

  std::string text() const { return (frame.empty() ? "" : joined(frame) + "\n") + joined(message); }
};

bool opens_traceback(std::string_view line) {
  return line.ends_with("Traceback (most recent call last):");
}

bool links_tracebacks(std::string_view line) {
  return line.starts_with("During handling of the above") ||
         line.starts_with("The above exception");
}

Traceback read_traceback(Lines lines, std::size_t at) {
  Traceback traceback{.chained = at > 0 && links_tracebacks(lines[at - 1])};
  bool in_users_code = false;
  for (++at; at < lines.size() && lines[at].starts_with(' '); ++at) {
    if (!lines[at].starts_with("  File \"")) continue;
    const bool users = !contains_any(lines[at], {"-packages/", "/lib/python3", "<frozen "});
    if (in_users_code && !users) continue;
    in_users_code = users;
    const bool has_source = at + 1 < lines.size() && lines[at + 1].starts_with("    ");
    traceback.frame = lines.subspan(at, has_source ? 2 : 1);
  }
  const std::size_t start = at;
  // The message ends where other output begins, such as the warnings that c10 logs at exit.
  const auto is_other_output = [](const std::string& line) {
    return opens_traceback(line) || links_tracebacks(line) || line.starts_with("[W") ||
           line.starts_with("[E") || line.starts_with("Exception raised from") ||
           line.starts_with("Exception ignored") || contains(line, "Warning: ");
  };
  while (at < lines.size() && (at == start || !is_other_output(lines[at]))) ++at;
  traceback.message = first(lines.subspan(start, at - start), kMessageLines);
  traceback.end = start + traceback.message.size();
  return traceback;
}

std::optional<LastWords> python_exception(Lines lines) {
  std::vector<Traceback> chain;
  for (std::size_t at = 0; at < lines.size(); ++at) {
    if (!opens_traceback(lines[at])) continue;
    // Errors in destructors and exit hooks follow the one that ended the program.
    if (!chain.empty() && lines[at - 1].starts_with("Exception ignored")) continue;
    const Traceback traceback = read_traceback(lines, at);
    if (!traceback.chained) chain.clear();
    chain.push_back(traceback);
  }
  // An exception that much output follows was handled. Indented lines and C++ stacks are
  // more of its message.
  constexpr std::ptrdiff_t kMostLinesAfter = 30;
  const auto is_output = [](const std::string& line) {
    return !line.starts_with(' ') && !line.starts_with('\t') && !line.starts_with("frame #");
  };
  if (chain.empty() ||
      std::ranges::count_if(lines.subspan(chain.back().end), is_output) > kMostLinesAfter) {
    return std::nullopt;
  }
  // The first of a chain says where the trouble began. A clean-up that lost a peer adds nothing.
  const bool consequence = blames_peer(joined(chain.front().message));
  std::string shown = chain.front().text();
  if (chain.size() > 1 && (consequence || !blames_peer(joined(chain.back().message)))) {
    shown += "\nwhich led to\n" + chain.back().text();
  }
  return LastWords{shown, true, consequence};
}

/// The dump's headline, and the stack of the thread that got the signal.
std::string crash_stack(Lines dump) {
  const auto starts = [](std::string_view head) {
    return [head](const std::string& line) { return line.starts_with(head); };
  };
  Lines stack = dump.subspan(1);
  auto thread = std::ranges::find_if(stack, starts("Current thread"));
  // Python lists the main thread last, and a signal from outside may have landed on a native one.
  for (auto line = stack.begin(); thread == stack.end() && line != stack.end(); ++line) {
    if (starts("Thread 0x")(*line) && std::none_of(line + 1, stack.end(), starts("Thread 0x"))) {
      thread = line;
    }
  }
  if (thread != stack.end())
    stack = {thread + 1, std::find_if_not(thread + 1, stack.end(), starts(" "))};
  return dump.front() + (stack.empty() ? "" : "\n" + joined(first(stack, kStackLines)));
}

}  // namespace

std::size_t find_crash_dump(std::string_view output) {
  for (auto at = output.find("Fatal "); at != output.npos; at = output.find("Fatal ", at + 1)) {
    const std::string_view rest = output.substr(at);
    if (!rest.starts_with(kPythonCrash) && !rest.starts_with(contract::kCrashMarker)) continue;
    // A dump may begin in mid-line, as after a progress bar. Ordinary output may quote its words.
    const std::string_view line_so_far = output.substr(0, at).substr(output.rfind('\n', at) + 1);
    const std::string_view below = rest.substr(std::min(rest.find('\n'), rest.size()));
    if (line_so_far.empty() || contains(line_so_far, "\r") ||
        below.starts_with("\n\nCurrent thread ") || below.starts_with("\n\nThread 0x")) {
      return at;
    }
  }
  return output.npos;
}

LastWords last_words(std::string_view stderr_tail,
                     const std::optional<contract::ErrorRecord>& record) {
  if (record && !record->message.empty()) {
    if (const auto exception = python_exception(clean_lines(record->stack))) return *exception;
    const std::string message = joined(first(clean_lines(record->message), kMessageLines));
    const std::string stack = joined(first(clean_lines(record->stack), kMessageLines));
    return {message + (stack.empty() ? "" : "\n" + stack), true, blames_peer(message)};
  }

  const std::size_t dump_at = find_crash_dump(stderr_tail);
  const Strings lines = clean_lines(stderr_tail.substr(0, dump_at));
  // std::terminate prints what was thrown, which may be many lines, before it aborts.
  const auto terminated = std::ranges::find_if(lines, [](const std::string& line) {
    return line.starts_with("terminate called after") || contains(line, "terminating due to");
  });
  const std::string thrown = joined(first({terminated, lines.end()}, kMessageLines));
  const std::string dump =
      dump_at == stderr_tail.npos ? "" : crash_stack(clean_lines(stderr_tail.substr(dump_at)));
  const auto exception = python_exception(lines);

  // A crash while Python shuts down after an exception is that exception's doing.
  if (exception && (dump.empty() || !contains(dump, "File \""))) return *exception;
  if (!thrown.empty() || !dump.empty()) {
    return {std::string(text::trim(thrown + "\n" + dump, "\n")), true, blames_peer(thrown)};
  }
  const std::string output = joined(last(lines, kMessageLines));
  return {output, false, blames_peer(output)};
}

std::string fingerprint(std::string_view text) {
  std::string result;
  bool in_number = false;
  for (const char letter : text) {
    // Line numbers stay: they tell one place in a script from another.
    const bool line_number =
        result.ends_with("line ") ||
        (!result.empty() && std::isdigit(static_cast<unsigned char>(result.back())));
    const auto byte = static_cast<unsigned char>(letter);
    const bool was_in_number = in_number;
    in_number = !line_number &&
                (std::isdigit(byte) || (in_number && (std::isxdigit(byte) || letter == 'x')));
    if (!in_number) result += letter;
    if (in_number && !was_in_number) result += '#';
  }
  return result;
}

}  // namespace accel::diagnose
