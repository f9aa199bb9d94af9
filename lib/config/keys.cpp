#include "config/keys.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/os/error.hpp"
#include "config/yaml/document.hpp"

namespace accel::config {
namespace {

bool is_among(std::string_view word, std::string_view list) {
  if (!text::contains(list, word)) return false;
  const text::Strings words = text::split(list, "|");
  return std::ranges::find(words, word) != words.end();
}

/// Returns `name`, and also `name` without its block's prefix: `fsdp_version` and `version`.
std::vector<std::string_view> forms_of(std::string_view name, std::string_view block) {
  std::vector<std::string_view> forms{name};
  if (block.empty()) return forms;
  for (const std::string_view stem : {block, block.substr(0, block.rfind("_config"))}) {
    if (name.starts_with(stem) && name.substr(stem.size()).starts_with('_'))
      forms.push_back(name.substr(stem.size() + 1));
  }
  return forms;
}

bool is_short_for(std::string_view key, std::string_view name, std::string_view block) {
  return name.ends_with(key) && std::ranges::count(forms_of(name, block), key) > 0;
}

/// True if `key` is the setting's name or one of its old names, with or without the prefix of its
/// block (`fsdp_` for a key under fsdp_config).
bool answers_to(const Setting& row, std::string_view key) {
  return is_short_for(key, row.key, row.block()) ||
         std::ranges::any_of(text::split(row.old_keys, "|"), [&](const std::string& old) {
           return is_short_for(key, old, row.block());
         });
}

template <typename Test>
const Setting* first_in_file(Test test) {
  const auto found = std::ranges::find_if(
      settings(), [&](const Setting& row) { return row.in_file() && test(row); });
  return found == settings().end() ? nullptr : &*found;
}

/// Finds a setting by its key, its name in a block or one of its flags, whichever block the setting
/// belongs to.
const Setting* setting_anywhere(std::string_view key) {
  if (const auto dot = key.find('.'); dot != key.npos) {
    return setting_in(key.substr(0, dot), key.substr(dot + 1));
  }
  const Setting* exact = find_setting(key);
  if (exact && exact->in_file()) return exact;
  return first_in_file([&](const Setting& row) {
    return row.name_in_file() == key || is_among(key, row.aliases) || is_among(key, row.old_keys);
  });
}

const Setting* nearest_setting(std::string_view key) {
  text::Strings names;
  for (const Setting& row : settings()) {
    if (!row.in_file()) continue;
    names.emplace_back(row.key);
    if (!row.file_key.empty()) names.emplace_back(row.file_key);
  }
  const auto name = text::nearest(key, names);
  return name ? setting_anywhere(*name) : nullptr;
}

}  // namespace

std::string fold_key(std::string_view key) {
  std::string folded = text::lower(text::trim(key, " -"));
  std::ranges::replace_if(folded, [](char letter) { return letter == '-' || letter == ' '; }, '_');
  return folded;
}

std::string_view block_named(std::string_view key) {
  if (key == "tp_config") return "parallelism_config";
  const auto found = std::ranges::find(sections(), key, &SectionInfo::block);
  return found == sections().end() ? "" : found->block;
}

const Setting* setting_in(std::string_view block, std::string_view key) {
  if (key.empty()) return nullptr;
  // Accept dynamo_backend outside dynamo_config too: accelerate 0.15 wrote it as a top-level key.
  if (block.empty() && key == "dynamo_backend") return find_setting(key);
  return first_in_file(
      [&](const Setting& row) { return row.block() == block && answers_to(row, key); });
}

text::Strings spellings_in(std::string_view block) {
  text::Strings spellings;
  for (const Setting& row : settings()) {
    if (!row.in_file() || row.block() != block) continue;
    for (const std::string& name : text::split(fmt::format("{}|{}", row.key, row.old_keys), "|")) {
      for (const std::string_view form : forms_of(name, block)) spellings.emplace_back(form);
    }
  }
  if (!block.empty()) return spellings;
  spellings.emplace_back("dynamo_backend");
  for (const SectionInfo& section : sections()) {
    if (!section.block.empty()) spellings.emplace_back(section.block);
  }
  return spellings;
}

bool is_retired(std::string_view key) { return is_among(key, "ipex_config|xpu_config"); }

std::string advice_on_unknown(std::string_view block, std::string_view key) {
  const Setting* meant = setting_anywhere(key);
  if (!meant) {
    text::Strings blocks;
    for (const SectionInfo& section : sections()) {
      if (!section.block.empty()) blocks.emplace_back(section.block);
    }
    if (!block_named(key).empty()) return "it belongs at the top of the file";
    const auto near_block = block.empty() ? text::nearest(key, blocks) : std::nullopt;
    if (near_block) return fmt::format("did you mean '{}'?", *near_block);
    meant = nearest_setting(key);
  }
  if (!meant) return {};
  if (meant->block() == block) return fmt::format("did you mean '{}'?", meant->name_in_file());
  const std::string place =
      meant->block().empty() ? "at the top of the file" : fmt::format("under '{}'", meant->block());
  if (meant->name_in_file() == key) return "it belongs " + place;
  return fmt::format("did you mean '{}' {}?", meant->name_in_file(), place);
}

const Setting& setting_named(std::string_view name) {
  const std::string key = fold_key(name);
  if (const Setting* found = setting_anywhere(key)) return *found;
  if (find_setting(key))
    throw Error(fmt::format("--{} is only a flag, and cannot be set in a config file", key));
  const Setting* meant = nearest_setting(key.substr(key.find('.') + 1));
  throw Error(fmt::format("there is no setting '{}'; {}", excerpt(name),
                          meant ? fmt::format("did you mean '{}'?", meant->key)
                                : "'accel launch --help-all' lists the settings"));
}

}  // namespace accel::config
