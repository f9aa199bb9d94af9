#include "config/yaml/splice.hpp"

#include <algorithm>
#include <cctype>

#include <fmt/format.h>

#include "base/text.hpp"
#include "config/value.hpp"

namespace accel::config {
namespace {

constexpr std::string_view kSpaces = " \t\n";
constexpr std::string_view kWordEnds = " \t\n,]}";

/// Finds where keys and values end in a text, because the parser reports only where they begin. No
/// method returns an offset past the end of the text.
class Spans {
 public:
  explicit Spans(std::string_view text) : text_(text) {}

  char at(std::size_t offset) const { return offset < text_.size() ? text_[offset] : '\0'; }
  std::size_t find(std::string_view letters, std::size_t from) const {
    return std::min(text_.find_first_of(letters, from), text_.size());
  }
  std::size_t skip(std::string_view letters, std::size_t from) const {
    return std::min(text_.find_first_not_of(letters, from), text_.size());
  }
  std::size_t after(std::size_t offset) const { return std::min(offset + 1, text_.size()); }
  std::size_t line_begin(std::size_t offset) const {
    return text_.substr(0, offset).rfind('\n') + 1;
  }
  std::size_t line_end(std::size_t offset) const { return find("\n", offset); }
  std::string indent(std::size_t offset) const {
    return std::string(skip(" \t", line_begin(offset)) - line_begin(offset), ' ');
  }
  bool starts_line(std::size_t offset) const { return skip(" \t", line_begin(offset)) == offset; }

  /// Returns the first offset at or after `from` that is neither white space nor in a comment.
  std::size_t next_token(std::size_t from) const {
    while (at(from = skip(kSpaces, from)) == '#') from = line_end(from);
    return from;
  }

  std::size_t key_end(const Node& node) const { return scalar_end(node.key_begin, node.key); }
  std::size_t after_colon(const Node& node) const { return after(find(":", key_end(node))); }

  std::size_t value_end(const Node& node) const {
    if (node.aliased) return find(kWordEnds, node.begin);
    if (node.kind == Node::Kind::null) return null_end(node);
    if (node.is_scalar()) return scalar_end(node.begin, node.value);
    const Node* last = last_written(node);
    if (!node.flow) return last ? value_end(*last) : line_end(node.begin);
    const std::size_t next = next_token(last ? value_end(*last) : after(find("[{", node.begin)));
    return after(at(next) == ',' ? next_token(next + 1) : next);
  }

  /// Returns the last child that is written inside `parent` itself, and not brought in by `<<`.
  static const Node* last_written(const Node& parent) {
    const auto last = std::find_if(parent.children.rbegin(), parent.children.rend(),
                                   [](const Node& child) { return !child.merged; });
    return last == parent.children.rend() ? nullptr : &*last;
  }

  /// Returns the comments between two offsets, each on its own line and indented by `margin`.
  std::string comments(std::size_t from, std::size_t to, const std::string& margin) const {
    std::string lines;
    for (std::size_t hash = find("#", from); hash < to; hash = find("#", line_end(hash))) {
      if (hash > 0 && !text::contains(kSpaces, text_.substr(hash - 1, 1))) continue;
      lines += fmt::format("{}{}\n", margin, text_.substr(hash, line_end(hash) - hash));
    }
    return lines;
  }

  std::string replaced(std::size_t from, std::size_t to, std::string_view by) const {
    return std::string(text_).replace(from, std::max(from, to) - from, by);
  }

 private:
  std::size_t null_end(const Node& node) const {
    const std::size_t colon = node.key.empty() ? node.begin : after_colon(node);
    const std::size_t word = skip(" \t", colon);
    const std::size_t end = find(kWordEnds, word);
    return end == word || at(word) == '#' ? std::min(colon, word) : end;
  }

  std::size_t scalar_end(std::size_t begin, std::string_view value) const {
    std::size_t end = std::min(begin, text_.size());
    while (at(end) == '&' || at(end) == '!') end = next_token(find(kSpaces, end));
    if (at(end) == '"' || at(end) == '\'') {
      return after(std::min(closing_quote(text_, end), text_.size()));
    }
    if (at(end) == '|' || at(end) == '>') end = line_end(end);
    // Find the end of an unquoted scalar. Its text differs from the parsed value only in white
    // space, so advance by one non-space character for each non-space character of the value.
    for (const char letter : value) {
      if (kSpaces.find(letter) == kSpaces.npos) end = after(skip(kSpaces, end));
    }
    return end;
  }

  std::string_view text_;
};

std::string with_flow_entry(const Spans& spans, const Node& map, const std::string& entry) {
  if (const Node* last = Spans::last_written(map)) {
    const std::size_t end = spans.value_end(*last);
    const bool own_line = spans.starts_line(last->key_begin);
    return spans.replaced(end, end,
                          (own_line ? ",\n" + spans.indent(last->key_begin) : ", ") + entry);
  }
  const std::size_t inside = spans.after(spans.find("{", map.begin));
  const std::string margin = spans.indent(map.begin);
  return spans.replaced(inside, inside, fmt::format("\n{0}  {1}\n{0}", margin, entry));
}

}  // namespace

std::string with_value(const Document& document, const Node& node, std::string_view literal) {
  const Spans spans(document.text);
  const std::size_t begin = spans.after_colon(node);
  const std::size_t end = spans.value_end(node);
  // A value of several lines may have comments among its lines. Keep them by moving them above the
  // key.
  const std::string kept = node.is_scalar() || !spans.starts_line(node.key_begin)
                               ? ""
                               : spans.comments(begin, end, spans.indent(node.key_begin));
  return spans.replaced(begin, end, literal.empty() ? "" : fmt::format(" {}", literal))
      .insert(spans.line_begin(node.key_begin), kept);
}

std::string with_key(const Document& document, const Node& node, std::string_view key) {
  const Spans spans(document.text);
  return spans.replaced(node.key_begin, spans.key_end(node),
                        string_literal(key, document.root.flow));
}

std::string without(const Document& document, const Node& map, const Node& node) {
  const Spans spans(document.text);
  const std::size_t end = spans.value_end(node);
  if (!map.flow) {
    const std::string kept = spans.comments(node.is_scalar() ? end : node.key_begin,
                                            spans.line_end(end), spans.indent(node.key_begin));
    return spans.replaced(spans.line_begin(node.key_begin), spans.after(spans.line_end(end)), kept);
  }
  if (const std::size_t next = spans.next_token(end); spans.at(next) == ',') {
    return spans.replaced(node.key_begin, spans.skip(kSpaces, next + 1), "");
  }
  const bool is_first = &node == map.children.data();
  return spans.replaced(is_first ? node.key_begin : spans.value_end(*(&node - 1)), end, "");
}

std::string with_entry(const Document& document, const Node& map, std::string_view key,
                       std::string_view literal) {
  const Spans spans(document.text);
  const std::string entry = fmt::format("{}:{}{}", string_literal(key, document.root.flow),
                                        literal.empty() ? "" : " ", literal);
  if (map.flow) return with_flow_entry(spans, map, entry);
  if (const Node* last = Spans::last_written(map)) {
    const std::size_t end = spans.line_end(spans.value_end(*last));
    return spans.replaced(end, end, "\n" + spans.indent(last->key_begin) + entry);
  }
  if (&map == &document.root) {
    const bool ends_line = document.text.empty() || document.text.ends_with('\n');
    return document.text + (ends_line ? "" : "\n") + entry + "\n";
  }
  const std::size_t end = spans.line_end(spans.value_end(map));
  return spans.replaced(end, end, "\n" + spans.indent(map.key_begin) + "  " + entry);
}

std::string string_literal(std::string_view text, bool json) {
  const auto is_simple = [](unsigned char letter) {
    return std::isalnum(letter) || std::string_view("_-./").find(letter) != std::string::npos;
  };
  const std::string lower = text::lower(text);
  const bool is_word = !text.empty() && std::ranges::all_of(text, is_simple) &&
                       (std::isalpha(static_cast<unsigned char>(text[0])) || text[0] == '/');
  const bool is_keyword = parse_boolean(text) || lower == "null" || text == "None";
  if (!json && is_word && !is_keyword) return std::string(text);

  std::string escaped;
  for (const unsigned char letter : text) {
    if (letter == '"' || letter == '\\') escaped += '\\';
    escaped += letter < ' ' || letter == 0x7f ? fmt::format("\\u{:04x}", static_cast<int>(letter))
                                              : std::string(1, static_cast<char>(letter));
  }
  escaped = text::replace_all(escaped, "\u00A0", "\\u00a0");
  const bool single = !json && escaped == text && !text::contains(text, "'");
  return fmt::format("{0}{1}{0}", single ? '\'' : '"', escaped);
}

}  // namespace accel::config
