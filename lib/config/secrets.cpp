#include "config/secrets.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "config/document.hpp"

namespace accel::config {
namespace {

constexpr std::string_view kMask = "***";

bool is_name_letter(unsigned char letter) {
  return std::isalnum(letter) || letter == '_' || letter == '-';
}

bool names_a_secret(std::string_view name) {
  static constexpr auto kEndings = std::to_array<std::string_view>(
      {"TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASS", "PASSPHRASE", "KEY", "CREDENTIAL",
       "CREDENTIALS", "AUTH", "AUTHORIZATION", "COOKIE", "JWT", "WEBHOOK"});
  // By the ends of words, so that HFTOKEN is a secret and TOKENIZERS_PARALLELISM is none.
  return std::ranges::any_of(text::split(text::upper(name), "_-."), [](const std::string& word) {
    const std::string_view letters = text::trim(word, "0123456789");
    return std::ranges::any_of(kEndings, [&](auto ending) { return letters.ends_with(ending); });
  });
}

bool looks_like_a_token(std::string_view word) {
  static constexpr auto kStarts =
      std::to_array<std::string_view>({"hf_", "ghp_", "github_pat_", "sk-", "AKIA", "xoxb-"});
  constexpr std::size_t kShortest = 20;
  return word.size() >= kShortest &&
         std::ranges::any_of(kStarts, [&](auto start) { return word.starts_with(start); });
}

}  // namespace

std::string masked_text(std::string_view text) {
  std::string result;
  const auto keep = [&](std::size_t length) {
    result += text.substr(0, length);
    text.remove_prefix(length);
  };
  const auto mask = [&](std::size_t length) {
    result += kMask;
    text.remove_prefix(std::min(length, text.size()));
  };
  while (!text.empty()) {
    const std::string_view word(text.begin(), std::ranges::find_if_not(text, is_name_letter));
    if (text.starts_with("://")) {
      keep(3);
      const auto at = text.substr(0, text.find_first_of("/ ")).rfind('@');
      if (at != text.npos) mask(at);
    } else if (looks_like_a_token(word)) {
      mask(word.size());
    } else {
      keep(std::max<std::size_t>(word.size(), 1));
      // A name in quotes is a key of JSON, or of a Python dict.
      const bool quoted =
          text.starts_with('"') || (text.starts_with("':") && text::contains(result, "{"));
      const auto sign = text.find_first_not_of(' ', quoted ? 1 : 0);
      // Messages speak of 'key: value'.
      if (word == "key" || !names_a_secret(word) || sign == text.npos) continue;
      if (text[sign] != '=' && text[sign] != ':') continue;
      keep(std::min(text.find_first_not_of(" '\"", sign + 1), text.size()));
      const bool in_json = quoted && result.ends_with('"');
      mask(in_json ? closing_quote('"' + std::string(text), 0) - 1 : text.find('\''));
    }
  }
  return result;
}

std::string masked_value(std::string_view name, std::string_view value) {
  return names_a_secret(name) && !value.empty() ? std::string(kMask) : masked_text(value);
}

std::string masked_command(const text::Strings& words) {
  text::Strings shown;
  bool is_value = false;
  for (const std::string& word : words) {
    // A word may be a whole script for a shell.
    std::string masked;
    for (std::size_t at = 0; at <= word.size();) {
      const std::size_t end = std::min(word.find_first_of(" \t\n", at), word.size());
      const std::string_view piece = std::string_view(word).substr(at, end - at);
      if (is_value && at == 0 && !piece.starts_with("--")) {
        masked = kMask;
        is_value = false;
        break;
      }
      masked += is_value && !piece.empty() && !piece.starts_with("--") ? kMask : piece;
      masked += word.substr(end, 1);
      if (!piece.empty())
        is_value = piece.starts_with('-') && !text::contains(piece, "=") && names_a_secret(piece);
      at = end + 1;
    }
    masked = masked_text(masked);
    const bool plain = text::shell_quote(text::replace_all(masked, kMask, "x")).front() != '\'';
    shown.push_back(plain ? masked : text::shell_quote(masked));
  }
  return text::join(shown, " ");
}

text::Strings masked_items(const Entry& entry) {
  text::Strings items = entry.items;
  for (std::string& item : items) {
    const auto sign = entry.setting->is_list() ? item.find('=') : item.npos;
    item = sign == item.npos ? masked_value(entry.setting->key, item)
                             : item.substr(0, sign + 1) +
                                   masked_value(item.substr(0, sign), item.substr(sign + 1));
  }
  return items;
}

}  // namespace accel::config
