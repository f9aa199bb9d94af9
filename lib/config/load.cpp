#include "config/load.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include <fmt/format.h>

#include "config/files.hpp"
#include "config/keys.hpp"
#include "config/typos.hpp"
#include "config/value.hpp"

namespace accel::config {
namespace {

using Kind = Node::Kind;

/// Returns a scalar's text without surrounding curly quotes. Word processors type those, and YAML
/// takes them for part of the value.
std::string scalar_text(const Node& node) {
  for (const auto& [open, close] :
       {std::pair<std::string_view, std::string_view>{"‘", "’"}, {"“", "”"}}) {
    const std::string& value = node.value;
    if (node.plain && value.starts_with(open) && value.ends_with(close)) {
      return value.substr(open.size(), value.size() - open.size() - close.size());
    }
  }
  return node.value;
}

/// True if the node gives no value: it is null, empty, or `None` as `accelerate env` prints it.
bool is_blank(const Node& node) {
  if (!node.is_scalar()) return node.children.empty();
  return node.value.empty() || (node.plain && node.value == "None");
}

/// Converts a document's tree into settings, and collects warnings and errors on the way.
class Reader {
 public:
  Reader(const std::string& name, bool strict) : name_(name), strict_(strict) {}

  Loaded read(const Document& document) && {
    for (const ParseError& error : document.errors) {
      result_.errors.push_back(where(error.line) + ": " + error.cause);
    }
    if (document.root.children.empty() && document.errors.empty()) {
      result_.warnings.push_back(name_ + ": the file holds no settings, so the defaults apply");
    }
    read_block(document.root, "");
    if (fp16_) migrate_fp16(*fp16_);
    if (unknown_keys_ > kMaxUnknownKeys) {
      unknown_key_messages().push_back(
          fmt::format("{}: {} more keys are unknown", name_, unknown_keys_ - kMaxUnknownKeys));
    }
    return std::move(result_);
  }

 private:
  static constexpr int kMaxUnknownKeys = 50;

  std::string where(int line) const { return line > 0 ? fmt::format("{}:{}", name_, line) : name_; }
  Origin origin(const Node& node) const { return {Source::file, where(node.line)}; }
  text::Strings& unknown_key_messages() { return strict_ ? result_.errors : result_.warnings; }

  void warn(const Node& node, const std::string& message) {
    result_.warnings.push_back(where(node.line) + ": " + message);
  }

  /// Returns the children of `map` without duplicates. Of two children with the same `identity` the
  /// later child is kept, and the user is warned.
  template <typename Identity>
  std::vector<const Node*> last_of_each(const Node& map, Identity identity) {
    std::vector<const Node*> kept;
    std::map<std::string, std::size_t> places;
    for (const Node& child : map.children) {
      const auto [place, is_new] = places.try_emplace(identity(child), kept.size());
      if (is_new) {
        kept.push_back(&child);
        continue;
      }
      const Node* earlier = std::exchange(kept[place->second], &child);
      warn(child, fmt::format("'{}' is given twice, on lines {} and {}; the last one counts",
                              excerpt(child.key), earlier->line, child.line));
    }
    return kept;
  }

  void read_block(const Node& map, std::string_view block) {
    const text::Strings keys = keys_as_read(map, block);
    const auto key_of = [&](const Node& node) { return keys[&node - map.children.data()]; };
    const auto identity = [&](const Node& node) {
      const Setting* row = setting_in(block, key_of(node));
      return row ? std::string(row->key) : key_of(node);
    };
    for (const Node* node : last_of_each(map, identity)) {
      const std::string key = key_of(*node);
      if (key != fold_key(node->key)) report_typo(*node, key);
      if (const Setting* row = setting_in(block, key)) {
        read_value(*row, *node);
      } else if (!block.empty() || !read_top_key(key, *node)) {
        report_unknown(*node, block);
      }
    }
  }

  /// Reads a top-level key that is not a setting: a block, the old `fp16` switch, or a retired key.
  /// Returns false if `key` is none of these.
  bool read_top_key(const std::string& key, const Node& node) {
    if (key == "fp16") {
      fp16_ = &node;
    } else if (block_named(key).empty()) {
      return is_retired(key);
    } else if (node.is_map()) {
      read_block(node, block_named(key));
    } else if (!is_blank(node)) {
      result_.errors.push_back(fmt::format(
          "{}: {} is {}, but must be a block of indented 'key: value' lines", where(node.line), key,
          node.is_scalar() ? "'" + excerpt(node.value) + "'" : "a list"));
    }
    return true;
  }

  void report_typo(const Node& node, const std::string& meant) {
    unknown_key_messages().push_back(fmt::format(
        "{}: unknown key '{}'{} '{}'; 'accel config update' corrects the file", where(node.line),
        excerpt(node.key), strict_ ? " is a typo of" : " is read as", meant));
  }

  void report_unknown(const Node& node, std::string_view block) {
    if (const text::Strings meant = keys_meant_by(block, fold_key(node.key)); meant.size() > 1) {
      result_.errors.push_back(
          fmt::format("{}: unknown key '{}' may be a typo of '{}'; correct it, or remove it",
                      where(node.line), excerpt(node.key), text::join(meant, "' or '")));
      return;
    }
    if (++unknown_keys_ > kMaxUnknownKeys) return;
    const std::string advice = advice_on_unknown(block, fold_key(node.key));
    unknown_key_messages().push_back(fmt::format("{}: unknown key '{}'{}{}{}", where(node.line),
                                                 excerpt(node.key), strict_ ? "" : " is ignored",
                                                 advice.empty() ? "" : "; ", advice));
  }

  void migrate_fp16(const Node& node) {
    if (is_blank(node) || result_.config.given("mixed_precision")) return;
    if (const auto on = parse_boolean(node.value)) {
      result_.config.set("mixed_precision", {*on ? "fp16" : "no"}, origin(node));
    } else {
      result_.errors.push_back(fmt::format("{}: fp16 is '{}', but must be true or false",
                                           where(node.line), excerpt(node.value)));
    }
  }

  /// Returns the node's raw items, or nullopt if the setting cannot take a value of that shape,
  /// such as a nested list.
  std::optional<text::Strings> items_of(const Setting& row, const Node& node) {
    if (node.is_scalar()) return text::Strings{scalar_text(node)};
    text::Strings items;
    if (node.kind == Kind::list) {
      for (const Node& child : node.children) {
        if (!child.is_scalar()) return std::nullopt;
        items.push_back(scalar_text(child));
      }
      return items;
    }
    if (row.type != Type::variables && Key(row) != "additional_args") return std::nullopt;
    for (const Node* child : last_of_each(node, std::mem_fn(&Node::key))) {
      if (child->is_scalar() && !text::contains(child->key, "=")) {
        items.push_back(child->key + "=" + scalar_text(*child));
      } else if (child->kind == Kind::null) {
        items.push_back(child->key);
      } else {
        result_.errors.push_back(fmt::format(
            "{}: '{}' under {} must be NAME: VALUE; put a value with brackets in quotes",
            where(child->line), excerpt(child->key), row.key));
      }
    }
    return items;
  }

  void read_value(const Setting& row, const Node& node) {
    const bool none_is_a_choice =
        node.value == "None" && text::contains(text::lower(row.choices), "none");
    if (is_blank(node) && !none_is_a_choice) return;
    // Treat num_processes: -1 as absent, because accelerate writes -1 when the number is not set.
    if (Key(row) == "num_processes" && text::trim(node.value) == "-1") return;
    const auto items = items_of(row, node);
    if (!items) {
      result_.config.add({row, {node.is_map() ? "{...}" : "[...]"}, origin(node), false});
      return;
    }
    if (!std::ranges::all_of(*items, text::is_utf8)) {
      result_.errors.push_back(
          fmt::format("{}: the value of {} is not UTF-8; save the file as UTF-8", where(node.line),
                      row.name_in_file()));
      return;
    }
    if (Key(row) == "compute_environment" && !parse_value(row, *items)) {
      warn(node,
           fmt::format("compute_environment is '{}', but must be {}; accel uses {} instead",
                       excerpt(text::join(*items, ",")), allowed_values(row), row.default_value));
      return;
    }
    result_.config.set(row, *items, origin(node));
    if (Key(row) == "distributed_type" && text::upper(node.value) == "TPU") {
      warn(node, "distributed_type TPU is now called XLA; 'accel config update' renames it");
    }
  }

  const std::string& name_;
  bool strict_;
  Loaded result_;
  const Node* fp16_ = nullptr;
  int unknown_keys_ = 0;
};

}  // namespace

Loaded read_document(const Document& document, const std::string& name, bool strict) {
  return Reader(name, strict).read(document);
}

Loaded load(const Config& flags, const Environment& environment) {
  const auto file = file_to_read(flags, environment);
  Loaded loaded =
      file ? read_document(open_document(*file), *file, flags.is_on("strict")) : Loaded{};
  loaded.file = file;
  loaded.config.merge(flags);
  std::ranges::move(loaded.config.problems(), std::back_inserter(loaded.errors));
  return loaded;
}

}  // namespace accel::config
