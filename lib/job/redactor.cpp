#include "job/redactor.hpp"

#include <algorithm>

#include "config/secrets.hpp"

namespace accel::job {
namespace {

constexpr std::string_view kMask = "***";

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

text::Strings find_secrets(const Environment& environment, const text::Strings& command) {
  text::Strings secrets;
  const auto add = [&](std::string_view secret) {
    // A shorter value, as in USE_AUTH=1, would be found in every text.
    constexpr std::size_t kShortest = 6;
    secret = text::trim(secret, "'\"");
    if (secret.size() >= kShortest) secrets.emplace_back(secret);
  };
  const auto learn = [&](std::string_view plain, std::string_view masked) {
    for (const std::string& part : hidden_parts(plain, masked)) {
      // Output is kept line by line, so each line of a private key is a secret of its own.
      for (const std::string& line : text::split(part, "\r\n")) add(line);
      // In `sh -c 'KEY=abc python train.py'` all after the "=" is masked, but "abc" is the secret.
      add(part.substr(0, part.find_first_of(" ;")));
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

protocol::Json Redactor::mask(protocol::Json value, bool by_pattern) {
  if (!secrets_) secrets_ = find_secrets(environment_, command_);
  if (value.is_structured()) {
    for (protocol::Json& child : value) child = mask(std::move(child), by_pattern);
  }
  if (!value.is_string()) return value;
  std::string text = value;
  for (const std::string& secret : *secrets_) text = text::replace_all(text, secret, kMask);
  if (!by_pattern) return text;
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
