#include "config/secrets.hpp"

#include <algorithm>
#include <array>
#include <cctype>

namespace accel::config {
namespace {

constexpr std::string_view kMask = "***";
constexpr std::string_view kBetweenWords = " \t\r\n";

bool is_name_letter(unsigned char letter) {
  return std::isalnum(letter) || letter == '_' || letter == '-';
}

/// Returns the length of `text` up to the first of `letters`, or the whole length if none occurs.
std::size_t length_before(std::string_view text, std::string_view letters) {
  return std::min(text.find_first_of(letters), text.size());
}

bool names_a_secret(std::string_view name) {
  // Match the ends of words, so that HFTOKEN is a secret and TOKENIZERS_PARALLELISM is not.
  static constexpr auto kEndings = std::to_array<std::string_view>(
      {"TOKEN", "SECRET", "SECRETS", "PASSWORD", "PASSWORDS", "PASSWD", "PASS", "PASSPHRASE", "KEY",
       "CREDENTIAL", "CREDENTIALS", "CREDS", "AUTH", "AUTHORIZATION", "COOKIE", "JWT", "WEBHOOK",
       "SIGNATURE"});
  // These short words must match whole: COMPAT ends in PAT, but is no personal access token.
  static constexpr auto kWords =
      std::to_array<std::string_view>({"PAT", "SIG", "SAS", "PW", "PWD", "BEARER"});
  if (name == "PWD") return false;
  // TOKENS and KEYS alone usually name counts and lists, as in --max_new_tokens, so they mark a
  // secret only in these combinations.
  static constexpr auto kPlurals = std::to_array<std::string_view>(
      {"APIKEYS", "APITOKENS", "ACCESSKEYS", "ACCESSTOKENS", "HFTOKENS", "HUBTOKENS"});
  const text::Strings words = text::split(text::upper(name), "_-.");
  const std::string joined = text::join(words, "");
  if (std::ranges::any_of(kPlurals, [&](auto plural) { return joined.ends_with(plural); }))
    return true;
  return std::ranges::any_of(words, [](const std::string& word) {
    const std::string_view letters = text::trim(word, "0123456789");
    return std::ranges::count(kWords, letters) > 0 ||
           std::ranges::any_of(kEndings, [&](auto ending) { return letters.ends_with(ending); });
  });
}

/// True if the word after `word` is a secret, as after --hf_token or Bearer.
bool precedes_a_secret(std::string_view word) {
  const bool is_flag = word.starts_with('-') && std::ranges::all_of(word, [](char letter) {
                         return is_name_letter(letter) || letter == '.';
                       });
  return word == "Bearer" || (is_flag && names_a_secret(word));
}

/// True if `word` is a config key whose secret value is the next word, as in `--opts WANDB.API_KEY
/// VALUE`.
bool is_key_of_a_secret(std::string_view word) {
  const std::size_t last = word.find_last_of("._");
  return last != word.npos && word.find_first_of("/= ") == word.npos &&
         names_a_secret(word.substr(last + 1));
}

/// Returns the length of `password` in `user:password@host`, where `text` starts at the colon.
/// Returns 0 if the text is not such a login.
std::size_t password_length(std::string_view text) {
  constexpr std::size_t kLongest = 256;
  if (!text.starts_with(':')) return 0;
  const std::string_view word =
      text.substr(0, length_before(text.substr(0, kLongest), kBetweenWords));
  const std::size_t at = word.rfind('@');
  const std::size_t after_port = word.find_first_not_of("0123456789", 1);
  const bool is_login = at != word.npos && word[after_port] != '/' &&
                        !text::contains(word, "://") && !word.substr(at).starts_with("@sha256");
  return is_login ? at - 1 : 0;
}

/// False for empty and boolean values. A switch such as --use_auth_token is named like a secret,
/// but holds none.
bool can_be_a_secret(std::string_view value) {
  const std::string word = text::lower(value);
  return !word.empty() && word != "true" && word != "false";
}

bool looks_like_a_token(std::string_view word) {
  static constexpr auto kStarts = std::to_array<std::string_view>(
      {"hf_", "ghp_", "gho_", "ghs_", "ghu_", "ghr_", "github_pat_", "glpat-", "sk-", "AKIA",
       "ASIA", "AIza", "xoxb-", "xoxp-", "wandb_v1_", "nvapi-", "eyJ"});
  constexpr std::size_t kShortest = 20;
  return word.size() >= kShortest &&
         std::ranges::any_of(kStarts, [&](auto start) { return word.starts_with(start); });
}

/// Returns the length of `user:password` at the start of `url`, which is a URL without its
/// "scheme://". Returns 0 if there is no login. People leave slashes and @ signs in passwords
/// unescaped, and paths contain both too, so the login ends at the first @ that a plausible host
/// follows.
std::size_t credentials_length(std::string_view url) {
  const auto is_host = [](std::string_view part) {
    const std::size_t colon = part.rfind(':');
    const std::string_view name = part.substr(0, colon);
    return !text::contains(part, "@") &&
           (colon == part.npos || text::to_integer(part.substr(colon + 1))) &&
           (text::contains(name, ".") || name == "localhost" || name.starts_with('['));
  };
  const std::string_view first = url.substr(0, url.find('/'));
  if (first.find_first_of(":@") == first.npos || is_host(first)) return 0;
  std::size_t length = 0;
  for (std::size_t at = url.find('@'); at != url.npos; at = url.find('@', at + 1)) {
    length = at;
    const std::string_view rest = url.substr(at + 1);
    if (is_host(rest.substr(0, length_before(rest, "/?")))) break;
  }
  return length;
}

/// Returns the length of `text` before its closing `quote`. A quote inside a word, as in "it's",
/// does not close the text.
std::size_t quoted_length(std::string_view text, char quote) {
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\\') {
      ++at;
    } else if (text[at] == quote && text::contains(" \t\r\n,;)]}", text.substr(at + 1, 1))) {
      return at;
    }
  }
  return text.size();
}

/// Returns the length of the first word of `text`, with quotes and backslashes read as a shell
/// reads them.
std::size_t shell_word_length(std::string_view text) {
  std::size_t at = 0;
  for (; at < text.size() && !text::contains(kBetweenWords, text.substr(at, 1)); ++at) {
    if (text[at] == '\\') {
      ++at;
    } else if (text[at] == '\'' || text[at] == '"') {
      at = std::min(text.find(text[at], at + 1), text.size());
    }
  }
  return std::min(at, text.size());
}

/// Copies a text from left to right, and replaces each secret with "***". Where the end of a secret
/// is unclear, it masks too much rather than too little.
class Masker {
 public:
  Masker(std::string_view text, std::string_view before) : rest_(text), result_(before) {}

  std::string run() && {
    while (!rest_.empty()) {
      const std::string_view word(rest_.begin(), std::ranges::find_if_not(rest_, is_name_letter));
      if (rest_.starts_with("://")) {
        keep(3);
        mask(credentials_length(rest_.substr(0, length_before(rest_, kBetweenWords))));
      } else if (const std::size_t length = password_length(rest_)) {
        keep(1);
        mask(length);
      } else if (is_login_of_curl()) {
        keep(rest_.find(':') + 1);
        mask(shell_word_length(rest_));
      } else if (result_.ends_with("hooks.slack.com/") || result_.ends_with("/api/webhooks/") ||
                 result_.ends_with("api.telegram.org/")) {
        mask(length_before(rest_, " \t\r\n'\""));
        keep(1);
      } else if (looks_like_a_token(word)) {
        mask(word.starts_with("eyJ") ? length_before(rest_, " \t\r\n'\"&") : word.size());
        // Leave the literal words "key: value" unmasked: accel's own error messages contain them.
      } else if (names_a_secret(word) && !rest_.starts_with("key: value")) {
        take_named_secret(word);
      } else {
        keep(std::max<std::size_t>(word.size(), 1));
      }
    }
    return std::move(result_);
  }

 private:
  void keep(std::size_t length) {
    result_ += rest_.substr(0, length);
    rest_.remove_prefix(std::min(length, rest_.size()));
  }

  bool is_login_of_curl() const {
    return (result_.ends_with(" -u ") || result_.ends_with(" --user ")) &&
           rest_.find(':') < length_before(rest_, kBetweenWords) && text::contains(result_, "curl");
  }

  void keep_spaces() { keep(rest_.find_first_not_of(" \t")); }

  void mask(std::size_t length) {
    if (!can_be_a_secret(rest_.substr(0, length))) return keep(length);
    result_ += kMask;
    rest_.remove_prefix(length);
  }

  void take_named_secret(std::string_view name) {
    const char before = result_.empty() ? '\0' : result_.back();
    // `name` may be only the last part of a flag, as in --db.password, so find where the whole word
    // starts.
    const std::size_t word_start = result_.find_last_of(" \t\r\n'\"{[,") + 1;
    const bool is_flag = precedes_a_secret(result_.substr(word_start) + std::string(name));
    keep(name.size());
    // After a slash, "NAME:" is a folder in a PATH or the host of a URL, and no secret follows.
    if (before == '/' && rest_.starts_with(':')) return;
    // A name directly followed by a closing quote is a key in JSON or in a Python dict. A dict that
    // is printed on several lines has a key at the start of each.
    const bool is_in_dict = text::contains(result_, "{") || text::trim(result_, " '") == name;
    const bool is_quoted_key = rest_.starts_with('"') || rest_.starts_with("\\\"") ||
                               rest_.starts_with("': '") || (rest_.starts_with("':") && is_in_dict);
    if (is_quoted_key) keep(rest_.starts_with('\\') ? 2 : 1);
    const bool has_space = rest_.starts_with(' ') || rest_.starts_with('\t');
    keep_spaces();
    if (!rest_.starts_with('=') && !rest_.starts_with(':')) {
      if (is_flag && has_space && !rest_.starts_with("--")) mask(shell_word_length(rest_));
      return;
    }
    keep(1);
    if (before == '?' || before == '&') return mask(length_before(rest_, "& \t\r\n"));
    keep_spaces();
    if (word_start > 0 && (rest_.starts_with('\'') || rest_.starts_with('"'))) {
      keep(1);
      return mask(quoted_length(rest_, result_.back()));
    }
    const bool in_quotes = !is_quoted_key && (before == '\'' || before == '"');
    mask(in_quotes ? quoted_length(rest_, before) : rest_.size());
  }

  std::string_view rest_;
  std::string result_;
};

}  // namespace

std::string masked_text(std::string_view text, std::string_view before) {
  return Masker(text, before).run().substr(before.size());
}

std::string masked_value(std::string_view name, std::string_view value) {
  return names_a_secret(name) && can_be_a_secret(value) ? std::string(kMask) : masked_text(value);
}

text::Strings masked_words(const text::Strings& words) {
  text::Strings masked;
  std::string_view previous;
  for (const std::string& word : words) {
    const bool is_secret = (precedes_a_secret(previous) || is_key_of_a_secret(previous)) &&
                           !word.starts_with("--") && can_be_a_secret(word);
    masked.push_back(is_secret ? std::string(kMask) : masked_text(word));
    previous = word;
  }
  return masked;
}

std::string masked_command(const text::Strings& words) {
  text::Strings shown = masked_words(words);
  for (std::string& word : shown) {
    const bool plain = text::shell_quote(text::replace_all(word, kMask, "x")).front() != '\'';
    if (!plain) word = text::shell_quote(word);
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

bool holds_a_secret(std::string_view file) {
  return std::ranges::any_of(text::split(file, "\r\n"), [](const std::string& line) {
    const std::string_view setting = std::string_view(line).substr(0, line.find(" #"));
    return masked_text(setting) != setting;
  });
}

}  // namespace accel::config
