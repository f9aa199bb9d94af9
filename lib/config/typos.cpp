#include "config/typos.hpp"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <map>
#include <set>
#include <utility>

#include "config/keys.hpp"

namespace accel::config {
namespace {

/// True if at most `edits` dropped, added, wrong or swapped letters turn `typed` into `name`.
bool is_within(std::string_view typed, std::string_view name, int edits) {
  return std::abs(std::ssize(typed) - std::ssize(name)) <= edits &&
         std::cmp_less_equal(text::edit_distance(typed, name), edits);
}

/// Returns how many mistyped letters still count as a typo of `name`. Very short names allow none,
/// because one edit makes another word: `role` becomes `rule`.
int edits_allowed_in(std::string_view name) {
  return name.size() < 5 ? 0 : name.size() < 10 ? 1 : 2;
}

/// Returns every word that occurs in a key or a choice of the settings table.
const std::set<std::string>& known_words() {
  static const auto words = [] {
    std::set<std::string> all;
    for (const Setting& row : settings()) {
      for (const std::string_view names : {row.key, row.choices})
        std::ranges::copy(text::split(text::lower(names), "_|"), std::inserter(all, all.end()));
    }
    return all;
  }();
  return words;
}

std::string digits_of(std::string word) {
  std::erase_if(word, [](unsigned char letter) { return std::isdigit(letter) == 0; });
  return word;
}

/// True if `typed` probably differs from `name` on purpose, as `use_gpu` does from `use_cpu`. That
/// is the case if the keys differ in a known word, a short word or a number.
bool means_something_else(std::string_view typed, std::string_view name) {
  const text::Strings typed_words = text::split(typed, "_");
  const text::Strings words = text::split(name, "_");
  if (typed_words.size() != words.size()) return false;
  // A one-word key with a different first or last letter is usually another word: `host` is not a
  // typo of `hosts`, nor `reload` of `preload`.
  if (words.size() == 1 && !std::ranges::is_permutation(typed, name) &&
      (typed.front() != name.front() || typed.back() != name.back()))
    return true;
  return !std::ranges::equal(
      typed_words, words, [](const std::string& one, const std::string& word) {
        // A word that only extends the other word, as a plural does, counts as a typo.
        if (one.starts_with(word) || word.starts_with(one)) return true;
        return !known_words().contains(one) && digits_of(one) == digits_of(word) &&
               (word.size() > 4 || is_within(one, word, 1));
      });
}

/// Returns the current name of the setting or block that `key` names inside `block`. Empty if the
/// key is unknown.
std::string_view known_as(std::string_view block, std::string_view key) {
  if (const Setting* row = setting_in(block, key)) return row->name_in_file();
  return block.empty() ? block_named(key) : "";
}

}  // namespace

text::Strings keys_meant_by(std::string_view block, std::string_view key) {
  if (!known_as(block, key).empty()) return {};
  const text::Strings spellings = spellings_in(block);
  for (const int edits : {1, 2}) {
    std::map<std::string_view, bool> is_typo_of;
    for (const std::string& name : spellings) {
      if (edits <= edits_allowed_in(name) && is_within(key, name, edits))
        is_typo_of[known_as(block, name)] |= !means_something_else(key, name);
    }
    if (is_typo_of.empty()) continue;
    if (is_typo_of.size() == 1 && !is_typo_of.begin()->second) break;
    text::Strings meant;
    for (const auto& [name, is_typo] : is_typo_of) meant.emplace_back(name);
    return meant;
  }
  return {};
}

text::Strings keys_as_read(const Node& map, std::string_view block) {
  text::Strings keys;
  std::set<std::string_view> spelled_right;
  for (const Node& child : map.children)
    spelled_right.insert(known_as(block, keys.emplace_back(fold_key(child.key))));
  for (std::string& key : keys) {
    const text::Strings meant = keys_meant_by(block, key);
    if (meant.size() == 1 && !spelled_right.contains(meant.front())) key = meant.front();
  }
  return keys;
}

}  // namespace accel::config
