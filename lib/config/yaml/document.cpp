#include "config/yaml/document.hpp"

#include <algorithm>
#include <optional>

#include <fmt/format.h>

#include "base/text.hpp"
#include "config/secrets.hpp"

namespace accel::config {
namespace {

constexpr auto npos = std::string_view::npos;

int line_at(std::string_view text, std::size_t offset) {
  return 1 + static_cast<int>(std::ranges::count(text.substr(0, offset), '\n'));
}

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find('\n', begin), text.size());
    lines.push_back(text.substr(begin, end - begin));
  }
  return lines;
}

/// Checks a line that should hold `key: value` for common typing mistakes, such as a tab or a
/// missing space. Returns the message for the mistake, if there is one.
std::optional<std::string> typo_in(std::string_view line) {
  const std::string_view content = text::trim(line.substr(0, line.find(" #")));
  if (content.empty() || content.starts_with('#')) return std::nullopt;
  if (text::contains(line.substr(0, line.find_first_not_of(" \t")), "\t")) {
    return "the line is indented with a tab; YAML allows only spaces";
  }
  const std::string_view unquoted = content.substr(0, content.find_first_of("\"'"));
  if (std::string error = no_break_space_error(unquoted); !error.empty()) return error;
  const bool has_key =
      content.ends_with(':') || text::contains(content, ": ") || text::contains(content, ":\t");
  if (has_key || text::contains("-.?[]{}\"'&!", content.substr(0, 1))) return std::nullopt;
  const std::size_t sign = content.find_first_of(":=");
  const std::string_view key = text::trim(content.substr(0, sign));
  if (sign != npos && key.find_first_of(" @$") == npos) {
    return fmt::format("'{}' is not 'key: value'; write '{}: {}'", excerpt(masked_text(content)),
                       excerpt(key),
                       excerpt(masked_value(key, text::trim(content.substr(sign + 1)))));
  }
  return fmt::format("'{}' is not 'key: value'; remove it, or put # before it",
                     excerpt(masked_text(content)));
}

/// Makes an error from yaml-cpp safe to print, since its message may quote any bytes of the file.
ParseError on_one_line(const ParseError& error) {
  return {error.line, text::replace_all(text::printable(error.cause.substr(0, 200)), "\n", " ")};
}

/// Finds mistakes that yaml-cpp accepts but that would silently change the file's meaning, and
/// rewords yaml-cpp's own errors.
class SyntaxChecker {
 public:
  explicit SyntaxChecker(std::string_view text) : text_(text), lines_(lines_of(text)) {}

  /// Returns the first typing mistake on a line that the parser took for a key of `node`.
  std::optional<ParseError> typo(const Node& node) const {
    for (const Node& child : node.children) {
      if (node.flow || !node.is_map() || child.merged) continue;
      if (auto error = typo_on(child.line)) return error;
      if (auto error = child.aliased ? std::nullopt : typo(child)) return error;
    }
    return std::nullopt;
  }

  /// Returns the typing mistake that caused a syntax error on `line`. The search goes upwards,
  /// because the parser may notice a mistake only some lines later.
  std::optional<ParseError> typo_near(int line) const {
    std::optional<ParseError> first;
    for (int number = std::min<int>(line, lines_.size()); number > 0; --number) {
      const std::string_view content = text::trim(lines_[number - 1]);
      if (auto error = typo_on(number)) {
        first = std::move(error);
      } else if (number < line && !content.empty() && !content.starts_with('#')) {
        break;
      }
    }
    return first;
  }

  /// Finds a C-style comment, which some editors allow in JSON but YAML takes for part of a key.
  std::optional<ParseError> c_comment() const {
    const auto found = std::ranges::find_if(lines_, [](std::string_view line) {
      const std::string_view tail = line.substr(line.rfind('"') + 1);
      const std::string_view start = text::trim(line).substr(0, 2);
      return start == "//" || start == "/*" || text::contains(tail, " //");
    });
    if (found == lines_.end()) return std::nullopt;
    return ParseError{static_cast<int>(found - lines_.begin()) + 1,
                      "JSON has no comments; remove this one"};
  }

  /// Finds a quote that is never closed, and so swallows the rest of the file.
  std::optional<ParseError> open_quote(const Node& node) const {
    if (node.aliased || node.merged) return std::nullopt;
    if (!node.children.empty()) return open_quote(node.children.back());
    if (!node.is_scalar() || node.begin >= text_.size()) return std::nullopt;
    const char quote = text_[node.begin];
    if (quote != '"' && quote != '\'') return std::nullopt;
    if (closing_quote(text_, node.begin) != npos) return std::nullopt;
    return ParseError{line_at(text_, node.begin), "a quote is opened here and never closed"};
  }

  /// Rewords an error from yaml-cpp so that the message says what to change.
  ParseError reworded(ParseError error) const {
    error.line = std::min<int>(error.line, lines_.size());
    if (error.line < 1) return error;
    const std::string_view line = text::trim(lines_[error.line - 1]);
    // Quote only the key: `accel env` prints this message, and the value may be a secret.
    const std::string key = excerpt(line.substr(0, line.find_first_of(":=")));
    if (error.cause == "illegal map value" || error.cause == "end of map not found") {
      error.cause = fmt::format(
          "'{}' does not fit here; line it up with the keys of its block, and put quotes around a "
          "value that contains ': '",
          key);
    } else if (error.cause.starts_with("end of") && text::contains(error.cause, "flow")) {
      error.cause = "a comma or a closing bracket is missing here or above";
    } else if (error.cause.starts_with("illegal EOF")) {
      error.cause = "a quote is opened here or above and never closed";
    } else if (error.cause.starts_with("unknown escape") || text::contains(error.cause, "hex")) {
      error.cause = "a backslash in double quotes starts an escape; use single quotes";
    }
    return on_one_line(error);
  }

  /// Returns the text with one line replaced by spaces, so that all other lines keep their numbers
  /// and offsets.
  std::string without(int line) const {
    const std::string_view gone = lines_[line - 1];
    return std::string(text_).replace(gone.data() - text_.data(), gone.size(), gone.size(), ' ');
  }

 private:
  std::optional<ParseError> typo_on(int line) const {
    if (line < 1 || line > std::ssize(lines_)) return std::nullopt;
    const auto cause = typo_in(lines_[line - 1]);
    return cause ? std::optional(ParseError{line, *cause}) : std::nullopt;
  }

  std::string_view text_;
  std::vector<std::string_view> lines_;
};

/// Makes `root` the document's tree if it is a map. Any other content is an error.
void set_root(Document& document, Node root) {
  if (root.is_map()) {
    document.root = std::move(root);
  } else if (root.kind != Node::Kind::null) {
    document.errors.push_back({root.line, root.is_scalar()
                                              ? "expected 'key: value' lines"
                                              : "expected 'key: value' lines, without '-' or '['"});
  }
}

/// Parses a UTF-16 file, which yaml-cpp decodes by itself. The SyntaxChecker cannot be used,
/// because yaml-cpp does not hand out the decoded text.
Document parse_utf16(std::string_view bytes) {
  Document document{.is_utf16 = true};
  auto tree = build_tree(std::string(bytes));
  if (Node* root = std::get_if<Node>(&tree)) {
    set_root(document, std::move(*root));
  } else {
    document.errors.push_back(on_one_line(std::get<ParseError>(tree)));
  }
  return document;
}

/// Parses `document.text` into `document.root`. A line with a typing mistake is blanked and the
/// text is parsed again, so that the user sees all such mistakes in one run.
void parse_text(Document& document) {
  constexpr std::size_t kMaxTypos = 20;
  const bool is_json = text::trim(document.text).starts_with('{');
  std::string text = document.text;
  while (true) {
    auto tree = build_tree(text);
    Node* root = std::get_if<Node>(&tree);
    const SyntaxChecker checker(text);
    std::optional<ParseError> typo;
    if (!is_json && !root) typo = checker.typo_near(std::get<ParseError>(tree).line);
    if (root) typo = root->is_scalar() ? checker.typo_near(root->line) : checker.typo(*root);
    if (typo) {
      document.errors.push_back(*typo);
      const std::size_t rounds = document.errors.size();
      if (rounds == kMaxTypos || rounds * text.size() > kMaxBytes / 4) return;
      text = checker.without(typo->line);
      continue;
    }
    if (!root) {
      const auto comment = is_json ? checker.c_comment() : std::nullopt;
      document.errors.push_back(comment.value_or(checker.reworded(std::get<ParseError>(tree))));
    } else if (const auto error = checker.open_quote(*root)) {
      document.errors.push_back(*error);
    } else {
      set_root(document, std::move(*root));
    }
    return;
  }
}

}  // namespace

Document parse_document(std::string_view bytes) {
  if (bytes.size() > kMaxBytes) {
    return {.errors = {{0, "the file is larger than the limit of 1 MiB; is it a config file?"}}};
  }
  const std::string_view body = text::without_bom(bytes);
  if (body.starts_with("\xFF\xFE") || body.starts_with("\xFE\xFF")) return parse_utf16(body);
  Document document{.text = text::replace_all(body, "\r\n", "\n"),
                    .has_bom = body.size() < bytes.size(),
                    .has_crlf = text::contains(body, "\r\n")};
  const auto control = std::ranges::find_if(document.text, [](unsigned char letter) {
    return letter < ' ' && letter != '\n' && letter != '\t';
  });
  if (control == document.text.end()) {
    parse_text(document);
  } else {
    document.errors.push_back(
        {line_at(document.text, control - document.text.begin()),
         fmt::format("the control character 0x{:02x} is not text; save the file as UTF-8, "
                     "with LF or CRLF line ends",
                     static_cast<int>(*control))});
  }
  return document;
}

std::size_t closing_quote(std::string_view text, std::size_t opening) {
  const char quote = text[opening];
  for (std::size_t at = opening + 1; at < text.size(); ++at) {
    if (quote == '"' ? text[at] == '\\' : text.substr(at, 2) == "''") {
      ++at;
    } else if (text[at] == quote) {
      return at;
    }
  }
  return npos;
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kLongest = 80;
  return text::printable(text::replace_all(text.substr(0, kLongest), "\n", " ")) +
         (text.size() > kLongest ? "..." : "");
}

}  // namespace accel::config
