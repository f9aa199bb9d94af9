#include "job/redactor.hpp"

#include <algorithm>

#include "config/secrets.hpp"

namespace accel::job {
namespace {

text::Strings find_secrets(const Environment& environment, const text::Strings& command) {
  text::Strings secrets;
  const auto learn = [&](std::string_view plain, std::string_view masked) {
    // A shorter value, as in USE_AUTH=1, would be found in every text.
    constexpr std::size_t kShortest = 6;
    // The secret is the part in which the two differ: "KEY=abc" and "KEY=***" give "abc".
    const std::size_t start = std::ranges::mismatch(plain, masked).in1 - plain.begin();
    const auto end = std::mismatch(plain.rbegin(), plain.rend(), masked.rbegin(), masked.rend());
    const std::size_t size = plain.rend() - end.first;
    if (size < start + kShortest) return;
    // Output is kept line by line, so the lines of a private key are secrets of their own.
    for (std::string& line : text::split(plain.substr(start, size - start), "\r\n")) {
      if (line.size() >= kShortest) secrets.push_back(std::move(line));
    }
  };
  for (const auto& [name, value] : environment) learn(value, config::masked_value(name, value));
  const text::Strings masked = config::masked_words(command);
  for (std::size_t at = 0; at < command.size(); ++at) learn(command[at], masked[at]);
  // One secret may contain another.
  std::ranges::sort(secrets, std::greater(), &std::string::size);
  return secrets;
}

}  // namespace

protocol::Json Redactor::redact(protocol::Json value) {
  if (!secrets_) secrets_ = find_secrets(environment_, command_);
  if (value.is_structured()) {
    for (protocol::Json& child : value) child = redact(std::move(child));
  }
  if (!value.is_string()) return value;
  std::string text = value;
  for (const std::string& secret : *secrets_) text = text::replace_all(text, secret, "***");
  // After a name such as "password:", masked_text masks all the rest, so it gets one line at a
  // time.
  std::string redacted;
  for (std::string_view rest = text; !rest.empty();) {
    const std::size_t end = std::min(rest.find('\n'), rest.size());
    redacted.append(config::masked_text(rest.substr(0, end))).append(rest.substr(end, 1));
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  return redacted;
}

}  // namespace accel::job
