#include "config/editor.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "base/os/error.hpp"
#include "config/keys.hpp"
#include "config/load.hpp"
#include "config/typos.hpp"
#include "config/value.hpp"
#include "config/yaml/splice.hpp"

namespace accel::config {
namespace {

using text::Strings;

/// Where a key stands in the file, and which setting the key names.
struct KeyLocation {
  const Node* map;
  const Node* node;
  const Setting* setting;  ///< Null if the key is unknown.
};

const Node* last_key(const Node& map, std::string_view key) {
  const auto found = std::find_if(map.children.rbegin(), map.children.rend(),
                                  [&](const Node& child) { return fold_key(child.key) == key; });
  return found == map.children.rend() ? nullptr : &*found;
}

/// Returns the top-level keys and the keys inside known blocks, in the file's order. Of two blocks
/// with the same name only the last is searched, because only the last takes effect.
std::vector<KeyLocation> key_locations(const Node& root) {
  std::vector<KeyLocation> found;
  for (const Node& node : root.children) {
    const std::string key = fold_key(node.key);
    const std::string_view block = block_named(key);
    if (block.empty()) {
      if (key != "fp16" && !is_retired(key)) found.push_back({&root, &node, setting_in("", key)});
    } else if (node.is_map() && last_key(root, key) == &node) {
      for (const Node& child : node.children) {
        found.push_back({&node, &child, setting_in(block, fold_key(child.key))});
      }
    }
  }
  return found;
}

std::vector<KeyLocation> locations_of(const Node& root, Key setting) {
  std::vector<KeyLocation> found = key_locations(root);
  std::erase_if(found, [&](const KeyLocation& location) { return location.setting != &*setting; });
  return found;
}

/// True if the key is written out at this place in the file, and was not copied here by a YAML
/// alias (`*name`) or merge key (`<<`).
bool is_written_here(const KeyLocation& location) {
  return !location.node->merged && !location.map->aliased && !location.map->merged;
}

/// A mistyped key, and the correct key that accel reads in its place.
struct Typo {
  const Node* node;
  std::string meant;
};

/// Returns the last mistyped key in `map` or in its blocks. If `only` is not null, just typos of
/// that setting or of its block's name count. When a key is mistyped twice, the last typo takes
/// effect and must be corrected first.
std::optional<Typo> last_typo(const Node& map, std::string_view block, const Setting* only) {
  const Strings keys = keys_as_read(map, block);
  for (std::size_t at = keys.size(); at-- > 0;) {
    const Node& node = map.children[at];
    const std::string_view opened = block.empty() ? block_named(keys[at]) : "";
    const bool wanted = !only || setting_in(block, keys[at]) == only ||
                        (!opened.empty() && opened == only->block());
    if (!wanted || node.merged) continue;
    if (keys[at] != fold_key(node.key)) return Typo{&node, keys[at]};
    if (opened.empty() || !node.is_map() || node.aliased) continue;
    if (auto inner = last_typo(node, opened, only)) return inner;
  }
  return std::nullopt;
}

void flatten(const Node& node, Strings& words) {
  words.push_back(node.key + ":" + node.value);
  for (const Node& child : node.children) flatten(child, words);
}

std::string variable_name(const std::string& item) { return item.substr(0, item.find('=')); }

/// True if accelerate expects this value as a number or a boolean, so it must be written without
/// quotes.
bool is_unquoted(const Setting& setting, const std::string& value) {
  switch (setting.type) {
    case Type::toggle:
    case Type::boolean: return true;
    case Type::integer:
    case Type::number: return text::to_number(value).has_value();
    case Type::choice: return value == "true" || value == "false";
    default: return false;
  }
}

/// Returns the value as it must be written in a YAML file, or in a JSON file if `json` is true.
std::string literal(const Setting& setting, Strings items, bool json) {
  if (setting.type == Type::list || setting.type == Type::variables) {
    for (std::string& item : items) item = string_literal(item, json);
  } else if (setting.type != Type::booleans3) {
    const std::string value = text::join(items, ",");
    return is_unquoted(setting, value) ? value : string_literal(value, json);
  }
  return "[" + text::join(items, ", ") + "]";
}

/// True if accelerate would read a different value from `node` than accel does. accelerate relies
/// on YAML's guess at each type, so for example it reads an unquoted NO as false.
bool accelerate_misreads(const Node& node, const Entry& entry) {
  const Setting& setting = *entry.setting;
  if (!entry.valid || node.aliased || setting.accel_only) return false;
  if (!node.is_scalar()) return setting.type != Type::list && setting.type != Type::booleans3;
  if (setting.type == Type::booleans3 || node.value != entry.text()) return true;
  if (is_unquoted(setting, node.value)) return !node.plain;
  const bool is_digits = node.value.find_first_not_of("0123456789_") == std::string::npos;
  return node.plain && (is_digits || parse_boolean(node.value) || text::to_number(node.value));
}

}  // namespace

Editor::Editor(Document document, std::string name)
    : document_(std::move(document)), name_(std::move(name)) {
  if (!document_.errors.empty())
    throw Error(text::join(read_document(document_, name_).errors, "\n"));
  if (document_.is_utf16) {
    throw Error(name_ +
                ": the file is UTF-16, which accel reads but does not edit; save it as UTF-8");
  }
}

Config Editor::config() const { return read_document(document_, name_).config; }

std::string Editor::bytes() const {
  return std::string(document_.has_bom ? text::kUtf8Bom : "") +
         text::replace_all(document_.text, "\n", document_.has_crlf ? "\r\n" : "\n");
}

void Editor::set(Key setting, const Strings& items) {
  const std::string value = text::join(items, ",");
  if (value.empty() || (setting->accel_only &&
                        parse_value(*setting, {std::string(setting->default_value)}) == items)) {
    return unset(setting);
  }
  if (!text::is_utf8(value))
    throw Error(fmt::format("the value for {} is not UTF-8", setting->key));
  correct_typos(&*setting);
  Meaning wanted = meaning();
  Strings& all = wanted[std::string(setting->key)];
  if (setting->type != Type::variables) {
    // accelerate ignores all of dynamo_config if the file also has the old top-level dynamo_backend
    // key, so move that key into the block first.
    if (setting->section == Section::dynamo && last_key(document_.root, "dynamo_backend")) {
      while (!migrate_top_key().empty()) continue;
    }
    put(setting, all = items);
    return verify(wanted);
  }
  for (const std::string& item : items) {
    const auto same = std::ranges::find(all, variable_name(item), variable_name);
    (same == all.end() ? all.emplace_back() : *same) = item;
  }
  const Node* block = last_key(document_.root, setting->key);
  if (block && !block->is_map() && (!block->children.empty() || !block->value.empty())) {
    put(setting, all);
  } else {
    for (const std::string& item : items) put_variable(item);
  }
  verify(wanted);
}

void Editor::unset(Key setting) {
  correct_typos(&*setting);
  Meaning wanted = meaning();
  wanted.erase(std::string(setting->key));
  remove(setting);
  // A mistyped copy of the key was ignored while the correct key was present. It would now take
  // effect, so remove it too.
  if (!correct_typos(&*setting).empty()) return unset(setting);
  verify(wanted);
}

Strings Editor::migrate() {
  Strings changes = correct_typos(nullptr);
  const Meaning wanted = meaning();
  while (true) {
    const std::string before = document_.text;
    std::string change = migrate_top_key();
    if (change.empty()) change = migrate_setting();
    if (change.empty()) break;
    if (document_.text == before || changes.size() > kMaxItems) refuse_edit();
    changes.push_back(std::move(change));
  }
  verify(wanted);
  return changes;
}

/// Corrects the mistyped keys of the setting `only`, or of all settings if `only` is null. Returns
/// a description of each correction.
Strings Editor::correct_typos(const Setting* only) {
  Strings changes;
  while (const auto typo = last_typo(document_.root, "", only)) {
    if (changes.size() > settings().size()) refuse_edit();
    changes.push_back(fmt::format("{} is now {}", excerpt(typo->node->key), typo->meant));
    replace_text(with_key(document_, *typo->node, typo->meant));
  }
  return changes;
}

Editor::Meaning Editor::meaning() const {
  Meaning meaning;
  const Config settings = config();
  for (const Entry& entry : settings.entries())
    meaning[std::string(entry.setting->key)] = entry.items;
  for (const KeyLocation& location : key_locations(document_.root)) {
    if (!location.setting) flatten(*location.node, meaning["unknown keys"]);
  }
  return meaning;
}

void Editor::verify(const Meaning& wanted) const {
  if (meaning() != wanted) refuse_edit();
}

void Editor::refuse_edit() const {
  throw Error(name_ +
              ": this change would also change other settings, perhaps because of a YAML anchor or "
              "alias. The file is unchanged; make the change in an editor");
}

void Editor::replace_text(const std::string& text) {
  Document next = parse_document(text);
  if (!next.errors.empty() || next.is_utf16) refuse_edit();
  next.has_bom = document_.has_bom;
  next.has_crlf = document_.has_crlf;
  document_ = std::move(next);
}

/// Returns the nested map `block`, such as fsdp_config, ready for `with_entry` to add a key.
/// Creates the map if it is missing, and clears a placeholder such as `{}`.
const Node& Editor::open_block(std::string_view block) {
  if (block.empty()) return document_.root;
  const std::string_view empty = document_.root.flow ? "{}" : "";
  const Node* node = last_key(document_.root, block);
  if (!node) {
    replace_text(with_entry(document_, document_.root, block, empty));
  } else if (node->children.empty() && !node->merged) {
    replace_text(with_value(document_, *node, empty));
  }
  node = last_key(document_.root, block);
  if (!node || node->aliased || node->merged || node->kind == Node::Kind::list) refuse_edit();
  return *node;
}

void Editor::put(Key setting, const Strings& items) {
  const std::string value = literal(*setting, items, document_.root.flow);
  const auto found = locations_of(document_.root, setting);
  if (!found.empty() && is_written_here(found.back())) {
    return replace_text(with_value(document_, *found.back().node, value));
  }
  const Node& block = open_block(setting->block());
  replace_text(with_entry(document_, block, setting->name_in_file(), value));
}

void Editor::put_variable(const std::string& item) {
  const std::string name = variable_name(item);
  const std::string value =
      name == item ? "null" : string_literal(item.substr(name.size() + 1), document_.root.flow);
  const Node& block = open_block("env");
  const auto last = std::find_if(block.children.rbegin(), block.children.rend(),
                                 [&](const Node& child) { return child.key == name; });
  const bool is_new = last == block.children.rend() || last->merged;
  replace_text(is_new ? with_entry(document_, block, name, value)
                      : with_value(document_, *last, value));
}

void Editor::remove(Key setting) {
  for (auto left = locations_of(document_.root, setting).size(); left > 0; --left) {
    const auto found = locations_of(document_.root, setting);
    if (found.empty() || !is_written_here(found[0])) refuse_edit();
    const auto [map, node, ignored] = found[0];
    // Remove a block together with its last key: accelerate accepts a missing block, but not always
    // an empty block.
    const bool is_alone = map != &document_.root && map->children.size() == 1 &&
                          std::ranges::count(document_.root.children, map->key, &Node::key) == 1;
    replace_text(is_alone ? without(document_, document_.root, *map)
                          : without(document_, *map, *node));
  }
  const Node* fp16 = setting == "mixed_precision" ? last_key(document_.root, "fp16") : nullptr;
  if (fp16) replace_text(without(document_, document_.root, *fp16));
}

/// Removes, moves or renames one top-level key that today's accelerate no longer writes. Returns a
/// description of the change, or an empty string if nothing is left to change.
std::string Editor::migrate_top_key() {
  const Config before = config();
  for (const Node& node : document_.root.children) {
    if (node.merged) continue;
    const std::string key = fold_key(node.key);
    const std::string old = excerpt(node.key);
    const Setting* successor = key == "fp16"             ? &*Key("mixed_precision")
                               : key == "dynamo_backend" ? find_setting(key)
                                                         : nullptr;
    if (successor || is_retired(key)) {
      replace_text(without(document_, document_.root, node));
      if (!successor || !before.given(*successor)) return "removed " + old;
      put(*successor, before.list(*successor));
      return fmt::format("{} is now {}: {}", old, successor->path(),
                         excerpt(before.text(*successor)));
    }
    const std::string_view block = block_named(key);
    if (!block.empty() && node.key != block && (key == block || !last_key(document_.root, block))) {
      replace_text(with_key(document_, node, block));
      return fmt::format("{} is now {}", old, block);
    }
  }
  return {};
}

/// Updates the name or the value of one setting to today's spelling, or removes one duplicate or
/// useless key. Returns a description of the change, or an empty string if nothing is left to
/// change.
std::string Editor::migrate_setting() {
  const Config before = config();
  const std::vector<KeyLocation> all = key_locations(document_.root);
  for (auto location = all.begin(); location != all.end(); ++location) {
    if (!location->setting || !is_written_here(*location)) continue;
    const Setting& row = *location->setting;
    const Node& node = *location->node;
    const std::string old = excerpt(node.key);
    if (std::find_if(location + 1, all.end(), [&](const KeyLocation& later) {
          return later.setting == &row && later.map == location->map;
        }) != all.end()) {
      replace_text(without(document_, *location->map, node));
      return fmt::format("removed the first of two {} keys", old);
    }
    if (node.key != row.name_in_file()) {
      replace_text(with_key(document_, node, row.name_in_file()));
      return fmt::format("{} is now {}", old, row.name_in_file());
    }
    if (!before.given(row)) {
      if (Key(row) != "compute_environment" && (node.value != "None" || !node.plain)) continue;
      replace_text(without(document_, *location->map, node));
      return fmt::format("removed {}, which had no usable value", old);
    }
    if (locations_of(document_.root, row).size() == 1 &&
        accelerate_misreads(node, before.get(row))) {
      const std::string value = literal(row, before.list(row), document_.root.flow);
      replace_text(with_value(document_, node, value));
      return fmt::format("the value of {} is now {}", old, excerpt(value));
    }
  }
  return {};
}

}  // namespace accel::config
