#include "config/yaml/tree.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <sstream>
#include <utility>

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include "base/text.hpp"

namespace accel::config {
namespace {

using Kind = Node::Kind;

[[noreturn]] void refuse(const YAML::Mark& mark, const std::string& cause) {
  throw YAML::ParserException(mark, cause);
}

std::string too_many_items() {
  return fmt::format(
      "the file has more than the limit of {} keys and values, counting what its "
      "aliases expand to",
      kMaxItems);
}

/// Returns the error for a value that YAML takes for a tag, an anchor or an alias because of its
/// `first` character. The message leaves the value out, because passwords often begin with such
/// characters.
std::string needs_quotes(char first) {
  return fmt::format("a value that starts with '{}' needs quotes around it", first);
}

/// Replaces each `<<` merge key of `map` with the keys that it brings in, except keys that the map
/// already has.
void expand_merges(Node& map) {
  const auto is_merge = [](const Node& child) {
    return child.key == "<<" && (child.is_map() || child.kind == Kind::list);
  };
  if (std::ranges::none_of(map.children, is_merge)) return;
  std::set<std::string> present;
  for (const Node& child : map.children) present.insert(child.key);
  std::vector<Node> children;
  const auto take_from = [&](const Node& source) {
    for (const Node& child : source.children) {
      if (present.insert(child.key).second) children.emplace_back(child).merged = true;
    }
  };
  for (Node& child : map.children) {
    if (!is_merge(child)) {
      children.push_back(std::move(child));
    } else if (child.is_map()) {
      take_from(child);
    } else {
      std::ranges::for_each(child.children, take_from);
    }
  }
  map.children = std::move(children);
}

/// Builds Nodes from yaml-cpp's events, and stops the parser when a size limit is exceeded.
/// yaml-cpp's own node type is not used because it hides where an alias stands, and can contain
/// cycles.
class Builder : public YAML::EventHandler {
 public:
  Node take_root() { return std::exchange(root_, {}); }

  void OnDocumentStart(const YAML::Mark&) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (anchor != YAML::NullAnchor) refuse(mark, needs_quotes('&'));
    finish(start(Kind::null, mark), anchor, mark);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    if (value.empty() && tag.size() > 1 && tag.starts_with('!')) refuse(mark, needs_quotes('!'));
    Node node = start(Kind::scalar, mark);
    node.value = value;
    node.plain = tag == "?";
    if (const std::string error = no_break_space_error(value); node.plain && !error.empty()) {
      refuse(mark, error);
    }
    finish(std::move(node), anchor, mark);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) refuse(mark, "an alias refers to the block that holds it");
    count_alias(found->second, open_.size(), mark);
    Node node = found->second;
    node.aliased = true;
    node.line = mark.line + 1;
    node.begin = mark.pos;
    finish(std::move(node), YAML::NullAnchor, mark);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value style) override {
    open(Kind::list, mark, anchor, style);
  }
  void OnSequenceEnd() override { close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value style) override {
    open(Kind::map, mark, anchor, style);
  }
  void OnMapEnd() override { close(); }

 private:
  /// A list or a map whose end the parser has not reached yet.
  struct Open {
    Node node;
    YAML::anchor_t anchor;
    YAML::Mark mark;
    std::optional<Node> key;
  };

  /// Counts one more key or value, and throws if the count or the nesting depth is over its limit.
  void count_node(std::size_t depth, const YAML::Mark& mark) {
    if (++items_ > kMaxItems) refuse(mark, too_many_items());
    if (depth > kMaxDepth) {
      refuse(mark, fmt::format("blocks and lists nest deeper than the limit of {}", kMaxDepth));
    }
  }

  void count_alias(const Node& node, std::size_t depth, const YAML::Mark& mark) {
    count_node(depth, mark);
    copied_ += node.key.size() + node.value.size();
    if (copied_ > kMaxBytes) refuse(mark, "the file's aliases expand past the limit of 1 MiB");
    for (const Node& child : node.children) count_alias(child, depth + 1, mark);
  }

  Node start(Kind kind, const YAML::Mark& mark) {
    count_node(open_.size(), mark);
    return {.kind = kind, .line = mark.line + 1, .begin = static_cast<std::size_t>(mark.pos)};
  }

  void open(Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor,
            YAML::EmitterStyle::value style) {
    open_.push_back({start(kind, mark), anchor, mark});
    open_.back().node.flow = style == YAML::EmitterStyle::Flow;
  }

  void close() {
    Open done = std::move(open_.back());
    open_.pop_back();
    if (done.node.is_map()) expand_merges(done.node);
    finish(std::move(done.node), done.anchor, done.mark);
  }

  void finish(Node node, YAML::anchor_t anchor, const YAML::Mark& mark) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = node;
    if (open_.empty()) {
      root_ = std::move(node);
      return;
    }
    Open& parent = open_.back();
    if (parent.node.is_map() && !parent.key) {
      if (node.is_map() || node.kind == Kind::list) {
        refuse(mark,
               "expected a key here, but found a list or a block; put a {{template}} in quotes");
      }
      parent.key = std::move(node);
      return;
    }
    if (parent.key) {
      node.key = std::move(parent.key->value);
      node.line = parent.key->line;
      node.key_begin = parent.key->begin;
      parent.key.reset();
    }
    parent.node.children.push_back(std::move(node));
  }

  Node root_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Node> anchors_;
  std::size_t items_ = 0;
  std::size_t copied_ = 0;
};

}  // namespace

std::string no_break_space_error(std::string_view unquoted) {
  if (!text::contains(unquoted, "\u00A0")) return {};
  return "the line has a no-break space (U+00A0), as text from a web page often does; "
         "type a plain space there";
}

std::variant<Node, ParseError> build_tree(const std::string& text) {
  // Reject a text with too many brackets and commas before parsing it. yaml-cpp scans a whole line
  // of brackets before Builder can enforce its limits, which is slow for a megabyte.
  const auto is_separator = [](char letter) {
    return letter == '[' || letter == '{' || letter == ',';
  };
  if (static_cast<std::size_t>(std::ranges::count_if(text, is_separator)) > 5 * kMaxItems) {
    return ParseError{0, too_many_items()};
  }
  try {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    Builder builder;
    Node root;
    // Some stray punctuation makes yaml-cpp return empty documents for ever, so their number is
    // limited.
    for (int documents = 1; parser.HandleNextDocument(builder); ++documents) {
      Node next = builder.take_root();
      constexpr int kMaxEmptyDocuments = 8;
      if (documents > kMaxEmptyDocuments)
        return ParseError{next.line, "expected 'key: value' here"};
      if (next.kind == Kind::null) continue;
      if (root.kind != Kind::null) {
        return ParseError{next.line,
                          "a second document starts here, after '---', a closing bracket or a "
                          "deeper indent; a config file must be a single YAML document"};
      }
      root = std::move(next);
    }
    return root;
  } catch (const YAML::Exception& error) {
    const bool no_anchor = error.msg.starts_with("the referenced anchor is not defined");
    return ParseError{error.mark.line + 1,
                      no_anchor ? "no anchor has this name; " + needs_quotes('*') : error.msg};
  }
}

}  // namespace accel::config
