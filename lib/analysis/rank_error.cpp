#include "analysis/rank_error.hpp"

#include <algorithm>
#include <cctype>
#include <span>

#include <fmt/format.h>

#include "analysis/stacks.hpp"
#include "base/text.hpp"

namespace accel::analysis {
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

Trouble trouble_in(std::string_view error) {
  const std::string words = text::lower(error);
  const auto says = [&](std::initializer_list<std::string_view> parts) {
    return contains_any(words, parts);
  };
  if (says({"op.preamble.length <= op.nbytes", "detected mismatch between collectives"})) {
    return Trouble::mismatch;
  }
  const bool from_c10d = says({"gloo", "nccl", "tcpstore", "distnetworkerror", "diststoreerror"});
  if (says({"collective operation timeout", "watchdog detected operation timeout",
            "timed out waiting for rank ", "failed to pass monitoredbarrier"}) ||
      (from_c10d && says({"timed out", "wait timeout", "socket timeout", "application timeout"}))) {
    return Trouble::timeout;
  }
  // A reset is also what the script's own download or database call reports.
  const bool lost =
      says({"connection closed by peer", "lost its connection to rank", "ncclremoteerror",
            "remote process exited", "communicator was aborted"}) ||
      (says({"connection reset by peer"}) &&
       (from_c10d || !says({"connectionreseterror", "errno 104", "http", "urllib", "ssl"}))) ||
      (from_c10d && says({"broken pipe", "connection refused", "connection was likely closed",
                          "connection closed", "failed to recv"}));
  return lost ? Trouble::lost_peer : Trouble::own;
}

/// One exception, as a report shows it.
struct Shown {
  std::string text;
  Trouble trouble;
};

/// The first of a chain says where the trouble began. A clean-up that lost a peer adds nothing.
RankError words_of(const std::vector<Shown>& chain) {
  RankError words{chain.front().text, true, true, chain.front().trouble};
  for (const Shown& next : std::span(chain).subspan(1)) {
    if (words.trouble != Trouble::own || next.trouble == Trouble::own) {
      words.text += "\nwhich led to\n" + next.text;
    }
  }
  return words;
}

/// One Python traceback among the lines.
struct Traceback {
  bool chained = false;   ///< Raised while the one before it was being handled.
  bool from_top = false;  ///< Whether it went through the whole program, as a fatal one does.
  Lines frame;            ///< The innermost frame in the user's own code, if there is one.
  Lines message;
  std::size_t start = 0;  ///< Of the message.

  Shown shown() const {
    return {(frame.empty() ? "" : joined(frame) + "\n") + joined(message),
            trouble_in(joined(message))};
  }
};

bool opens_traceback(std::string_view line) {
  return line.ends_with("Traceback (most recent call last):");
}

bool links_tracebacks(std::string_view line) {
  return line.starts_with("During handling of the above") ||
         line.starts_with("The above exception");
}

/// What c10 and Python's warnings module write, often as a process exits.
bool is_warning(std::string_view line) {
  return line.starts_with("[W") || contains(line, "Warning: ");
}

Traceback read_traceback(Lines lines, std::size_t at) {
  Traceback traceback{.chained = at > 0 && links_tracebacks(lines[at - 1])};
  traceback.from_top = at + 1 < lines.size() && (lines[at + 1].ends_with(", in <module>") ||
                                                 lines[at + 1].ends_with("_run_module_as_main"));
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
    return opens_traceback(line) || links_tracebacks(line) || is_warning(line) ||
           line.starts_with("[E") || line.starts_with("Exception raised from") ||
           line.starts_with("Exception ignored");
  };
  while (at < lines.size() && (at == start || !is_other_output(lines[at]))) ++at;
  traceback.message = first(lines.subspan(start, at - start), kMessageLines);
  traceback.start = start;
  return traceback;
}

/// The last traceback among the lines, after those that it is chained to.
std::vector<Traceback> last_chain(Lines lines) {
  std::vector<Traceback> chain;
  for (std::size_t at = 0; at < lines.size(); ++at) {
    if (!opens_traceback(lines[at])) continue;
    // Errors in destructors and exit hooks follow the one that ended the program.
    if (at > 0 && lines[at - 1].starts_with("Exception ignored")) continue;
    const Traceback traceback = read_traceback(lines, at);
    if (traceback.message.empty()) continue;
    if (!traceback.chained) chain.clear();
    chain.push_back(traceback);
  }
  return chain;
}

RankError words_of(const std::vector<Traceback>& chain) {
  if (chain.size() == 1) return words_of({chain.front().shown()});
  return words_of({chain.front().shown(), chain.back().shown()});
}

/// The lines of both streams, and for each its place in their common order.
struct Transcript {
  struct Stream {
    Strings lines;
    std::vector<std::size_t> places;
    std::string open;
  };

  explicit Transcript(std::span<const Chunk> output) {
    for (const Chunk& chunk : output) {
      Stream& stream = chunk.is_stderr ? err : out;
      stream.open += chunk.bytes;
      take(stream, stream.open.rfind('\n') + 1);
    }
    for (Stream* stream : {&out, &err}) take(*stream, stream->open.size());
  }

  /// The lines after that place which are not warnings, nor more of an error's message.
  Strings after(std::size_t place) const {
    Strings found;
    for (const std::string& line : Lines(all).subspan(place + 1)) {
      const bool continues = line[0] == ' ' || line[0] == '\t' || line.starts_with("frame #");
      if (!continues && !is_warning(line)) found.push_back(line);
    }
    return found;
  }

  /// The last lines from that place on. Warnings count only if there is nothing else.
  std::string end(std::size_t from) const {
    Strings kept;
    for (std::size_t at = from; at < all.size(); ++at) {
      const bool quoted = at > 0 && contains(all[at - 1], "Warning: ") && all[at].starts_with("  ");
      if (!is_warning(all[at]) && !quoted) kept.push_back(all[at]);
    }
    return joined(last(kept.empty() ? Lines(all).subspan(from) : kept, kMessageLines));
  }

  Stream out, err;
  Strings all;

 private:
  void take(Stream& stream, std::size_t size) {
    for (std::string& line : clean_lines(std::string_view(stream.open).substr(0, size))) {
      stream.places.push_back(all.size());
      all.push_back(stream.lines.emplace_back(std::move(line)));
    }
    stream.open.erase(0, size);
  }
};

/// Whether a traceback that `after` follows is why the rank ended, or was handled long before.
bool is_last_straw(const Traceback& traceback, const Strings& after, Manner manner) {
  constexpr std::size_t kCleanUp = 30, kTracker = 200;
  if (manner.end == Manner::End::killed) return false;
  if (manner.observed) return manner.end == Manner::End::exited && after.size() < kMessageLines;
  return after.size() <= kCleanUp ||
         (traceback.from_top && after.size() <= kTracker && !sounds_fatal(after.back()));
}

RankError words_in(const Transcript& transcript, Manner manner) {
  std::vector<Traceback> chain;
  std::size_t place = 0;
  for (const Transcript::Stream* stream : {&transcript.out, &transcript.err}) {
    const std::vector<Traceback> found = last_chain(stream->lines);
    if (found.empty() || stream->places[found.back().start] < place) continue;
    place = stream->places[found.back().start];
    chain = found;
  }
  if (!chain.empty()) {
    const Strings after = transcript.after(place);
    RankError words = words_of(chain);
    if (is_last_straw(chain.back(), after, manner)) {
      if (!after.empty() && sounds_fatal(after.back()) && !contains(words.text, after.back())) {
        words.text += "\nand then\n" + after.back();
      }
      return words;
    }
    // A thread that died may be why the rank is stuck.
    if (manner.end == Manner::End::stopped && after.size() < kMessageLines) {
      return {.text = words.text, .has_traceback = true};
    }
    ++place;
  }
  const std::string output = transcript.end(place);
  const bool sent_away = manner.observed && manner.end == Manner::End::stopped;
  return {.text = output, .trouble = sent_away ? Trouble::own : trouble_in(output)};
}

Shown show(const protocol::Exception& exception) {
  const Strings lines =
      clean_lines(exception.type + (exception.message.empty() ? "" : ": ") + exception.message);
  std::string message = joined(first(lines, kMessageLines));
  // A DataLoader quotes its worker's traceback, whose end is what matters.
  if (const auto quoted = last_chain(lines); !quoted.empty()) {
    message = lines.front() + "\n" + quoted.back().shown().text;
  } else if (lines.size() > kMessageLines) {
    message += "\n...";
  }
  const protocol::Frame* frame = users_frame(exception.stack);
  if (!frame) return {message, Trouble::own};
  const bool foreign = library_of(exception.stack.front().file) != "torch" &&
                       !contains_any(text::lower(message), {"gloo", "nccl", "torch.distributed"});
  return {quote_frame(*frame) + "\n" + message, foreign ? Trouble::own : trouble_in(message)};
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

bool sounds_fatal(std::string_view line) {
  return !is_warning(line) &&
         contains_any(text::lower(line), {"error", "abort", "fatal", "fail", " nan", "exiting"});
}

std::string quote_frame(const protocol::Frame& frame) {
  return joined(clean_lines(fmt::format("  File \"{}\", line {}, in {}\n    {}", frame.file,
                                        frame.line, frame.function, frame.code)));
}

RankError rank_error(const protocol::Ending& ending) {
  constexpr std::size_t kMost = 4;
  std::vector<Shown> chain;
  for (const protocol::Exception& exception : ending.chain) {
    if (chain.size() == kMost) chain.pop_back();
    chain.push_back(show(exception));
  }
  RankError words = words_of(chain);
  for (std::size_t i = 0; i < std::min(kMost, ending.members.size()); ++i) {
    words.text += (i == 0 ? "\nwhich holds\n" : "\nand\n") + show(ending.members[i]).text;
  }
  return words;
}

RankError rank_error(const contract::ErrorRecord& record) {
  const Strings lines = clean_lines(record.stack);
  if (const auto chain = last_chain(lines); !chain.empty()) return words_of(chain);
  const std::string message = joined(first(clean_lines(record.message), kMessageLines));
  const std::string stack = joined(first(lines, kMessageLines));
  return {message + (stack.empty() ? "" : "\n" + stack), true, false, trouble_in(message)};
}

RankError rank_error(std::span<const Chunk> output, Manner manner) {
  std::string errors;
  for (const Chunk& chunk : output) errors += chunk.is_stderr ? chunk.bytes : "";
  const std::size_t dump_at = find_crash_dump(errors);
  const std::string dump =
      dump_at == errors.npos ? "" : crash_stack(clean_lines(errors.substr(dump_at)));
  const Strings lines = clean_lines(errors.substr(0, dump_at));
  // std::terminate prints what was thrown, which may be many lines, before it aborts. Since torch
  // 2.15, NCCL's watchdog logs its reason and then aborts without throwing.
  const auto terminated = std::ranges::find_if(lines, [](const std::string& line) {
    return line.starts_with("terminate called after") || contains(line, "terminating due to") ||
           contains(line, "Aborting process on rank ");
  });
  const std::string thrown = joined(first({terminated, lines.end()}, kMessageLines));
  if (thrown.empty() && dump.empty()) return words_in(Transcript(output), manner);

  // A crash while Python shuts down after an exception is that exception's doing.
  if (!manner.observed && !contains(dump, "File \"")) {
    const Chunk before{true, errors.substr(0, dump_at)};
    RankError exception = words_in(Transcript({&before, 1}), {});
    if (exception.is_error) return exception;
  }
  return {std::string(text::trim(thrown + "\n" + dump, "\n")), true, false, trouble_in(thrown)};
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

}  // namespace accel::analysis
