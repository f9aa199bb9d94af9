// String helpers: splitting, parsing numbers, making untrusted text safe to print, and formatting
// values for messages.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace accel::text {

using Strings = std::vector<std::string>;

std::string_view trim(std::string_view text, std::string_view letters = " \t\r\n");
std::string lower(std::string_view text);
std::string upper(std::string_view text);
bool contains(std::string_view text, std::string_view part);
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

inline constexpr std::string_view kUtf8Bom = "\xEF\xBB\xBF";
/// Returns a file's text without the byte-order mark that Windows editors put at its start.
std::string_view without_bom(std::string_view text);
bool is_utf8(std::string_view text);

/// Splits `text` at every character in `separators`, and drops empty pieces.
Strings split(std::string_view text, std::string_view separators);
std::string join(const Strings& pieces, std::string_view separator);

/// These parse all of `text` as a decimal number, and return nullopt if any of it is something
/// else.
std::optional<std::int64_t> to_integer(std::string_view text);
std::optional<double> to_number(std::string_view text);

/// Returns how many insertions, deletions, replacements and swaps of neighbours turn `a` into `b`.
std::size_t edit_distance(std::string_view a, std::string_view b);
/// Returns the candidate that `word` is most likely a typo of, or nullopt if no candidate is close.
std::optional<std::string> nearest(std::string_view word, const Strings& candidates);

/// Makes untrusted text safe for a terminal. The result is valid UTF-8, with no escape sequences
/// and no control characters except tabs and newlines.
std::string printable(std::string_view text);

/// Returns `text` on one line with every byte visible. Control characters and bytes that
/// `printable` would replace are written as escapes such as \x1b. The control characters in
/// `except` stay unchanged.
std::string escaped(std::string_view text, std::string_view except = "");

/// If `word` has a character that is invisible or looks like another, returns an explanation to
/// append to a message: "; it has a no-break space, ...". Otherwise returns an empty string.
std::string lookalike_in(std::string_view word);

/// Returns how many terminal columns a printable line takes.
std::size_t columns(std::string_view line);

/// Returns the last non-empty line of `text`, made printable.
std::string last_line(std::string_view text);

/// Quotes `word` for a POSIX shell, if it needs quotes.
std::string shell_quote(std::string_view word);

/// Returns sixteen random hexadecimal digits.
std::string random_token();

/// Joins names as "a, b, c". A long list is cut short, and ends with a count such as "5 more".
std::string list(Strings names);
/// Formats a count with its noun: "1 rank", "2 ranks", "3 processes".
std::string count(std::int64_t number, std::string_view noun);
/// Formats numbers as sorted ranges, such as "0-2, 5".
std::string ranges(std::vector<int> numbers);
/// Formats a duration: "0.3 s", "41 s", "3 min 20 s", "2 h 5 min".
std::string duration(double seconds);
/// Formats a size: "64 MiB", "23.5 GiB".
std::string bytes(std::uint64_t size);

}  // namespace accel::text
