#include "job/redactor.hpp"

#include <algorithm>
#include <set>

#include "config/secrets.hpp"

namespace accel::job {
namespace {

constexpr std::string_view kMask = "***";
/// Shorter values are not treated as secrets. Masking the "1" of USE_AUTH=1 would garble every
/// text.
constexpr std::size_t kShortestSecret = 6;

/// Returns the parts of `plain` that `masked` hides: "a=x b=y" and "a=*** b=***" give "x" and "y".
text::Strings hidden_parts(std::string_view plain, std::string_view masked) {
  text::Strings parts;
  for (std::size_t mask = 0; (mask = masked.find(kMask)) != masked.npos && mask <= plain.size();) {
    plain.remove_prefix(mask);
    masked.remove_prefix(mask + kMask.size());
    const std::string_view next_shown = masked.substr(0, masked.find(kMask));
    const std::size_t end = next_shown == masked ? plain.rfind(next_shown) : plain.find(next_shown);
    parts.emplace_back(plain.substr(0, end));
    plain.remove_prefix(parts.back().size());
  }
  return parts;
}

/// Returns the forms in which a program may print `secret`: as it is, and as Python's repr and JSON
/// escape it.
text::Strings spellings_of(const std::string& secret) {
  text::Strings spellings{secret,
                          text::replace_all(text::replace_all(secret, "\\", "\\\\"), "'", "\\'")};
  for (const bool only_ascii : {false, true}) {
    const std::string quoted =
        protocol::Json(secret).dump(-1, ' ', only_ascii, protocol::Json::error_handler_t::replace);
    spellings.push_back(quoted.substr(1, quoted.size() - 2));
  }
  return spellings;
}

text::Strings find_secrets(const Environment& environment, const text::Strings& command) {
  std::set<std::string> secrets;
  const auto add = [&](std::string_view secret) {
    secret = text::trim(secret, "'\"");
    if (secret.size() < kShortestSecret) return;
    for (std::string& spelling : spellings_of(std::string(secret)))
      secrets.insert(std::move(spelling));
  };
  const auto learn = [&](std::string_view plain, std::string_view masked) {
    for (const std::string& part : hidden_parts(plain, masked)) {
      // Output is kept line by line, so each line of a private key is a secret of its own.
      for (const std::string& line : text::split(part, "\r\n")) add(line);
      // In `sh -c 'KEY=abc python train.py'` all after the "=" is masked, but "abc" is the secret.
      add(part.substr(0, part.find_first_of(" ;")));
      // The password of a URL's "user:password" may be printed alone.
      if (masked != kMask) add(part.substr(part.find(':') + 1));
    }
  };
  for (const auto& [name, value] : environment) learn(value, config::masked_value(name, value));
  const text::Strings masked = config::masked_words(command);
  for (std::size_t at = 0; at < command.size(); ++at) learn(command[at], masked[at]);
  text::Strings longest_first(secrets.begin(), secrets.end());  // One secret may contain another.
  std::ranges::stable_sort(longest_first, std::greater(), &std::string::size);
  return longest_first;
}

/// Masks `secret`, and also its start where a long line or message was cut off in the middle of it.
std::string without_secret(const std::string& whole, const std::string& secret) {
  std::string text = text::replace_all(whole, secret, kMask);
  const std::string_view start = std::string_view(secret).substr(0, kShortestSecret);
  for (std::size_t at = 0; (at = text.find(start, at)) != text.npos; ++at) {
    const std::string_view rest = std::string_view(text).substr(at);
    const std::size_t size = std::ranges::mismatch(rest, secret).in1 - rest.begin();
    if (size == rest.size() || text.find("...", at + size - 1) <= at + size)
      text.replace(at, size, kMask);
  }
  return text;
}

/// Masks what follows a name such as "password:", and tokens of well-known shapes.
std::string without_patterns(std::string_view line) {
  std::string result;
  while (true) {
    const std::string masked = config::masked_text(line, /*before=*/result);
    const std::size_t same = std::ranges::mismatch(line, masked).in1 - line.begin();
    if (same == line.size()) return result.append(line);
    result += line.substr(0, same);
    line.remove_prefix(same);
    const text::Strings parts = hidden_parts(line, masked.substr(same));
    std::string_view secret = parts.empty() ? "" : std::string_view(parts.front());
    // config::masked_text hides the whole rest of the line, which would lose an error's
    // explanation. So for an unquoted value only its first word is masked, and nothing is masked if
    // the value reads like a sentence ("Invalid token: please log in").
    const bool is_quoted = result.ends_with('"') || result.ends_with('\'');
    const std::size_t scheme =
        secret.starts_with("Bearer ") || secret.starts_with("Basic ") ? secret.find(' ') + 1 : 0;
    const std::string_view word = secret.substr(0, secret.find(' ', scheme));
    const bool is_sentence = word != secret && std::ranges::all_of(word, [](unsigned char letter) {
                               return std::isalpha(letter);
                             });
    if (secret.empty() || (is_sentence && !is_quoted)) {
      secret = line.substr(0, std::max<std::size_t>(word.size(), 1));
      result += secret;
    } else {
      if (!is_quoted) secret = word;
      result += kMask;
    }
    line.remove_prefix(secret.size());
  }
}

}  // namespace

protocol::Json Redactor::mask(protocol::Json value, bool by_pattern) {
  // Fields in kOwnWords are written by accel itself and are never masked. Fields in kNoPatterns
  // hold paths or an already masked command, and are searched only for the job's known secrets.
  static const std::set<std::string> kOwnWords{"result", "part", "signal",
                                               "kind",   "host", "device"};
  static const std::set<std::string> kNoPatterns{"command", "directory", "log_dir", "file",
                                                 "path",    "flags",     "program"};
  if (!secrets_) secrets_ = find_secrets(environment_, command_);
  if (value.is_structured()) {
    for (const auto& [key, child] : value.items()) {
      if (!kOwnWords.contains(key))
        child = mask(std::move(child), by_pattern && !kNoPatterns.contains(key));
    }
  }
  if (!value.is_string()) return value;
  std::string text = value;
  for (const std::string& secret : *secrets_) text = without_secret(text, secret);
  if (!by_pattern) return text;
  std::string redacted;
  for (std::string_view rest = text; !rest.empty();) {
    const std::size_t end = std::min(rest.find('\n'), rest.size());
    redacted.append(without_patterns(rest.substr(0, end))).append(rest.substr(end, 1));
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  return redacted;
}

}  // namespace accel::job
