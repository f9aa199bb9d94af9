#include "config/value.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>

#include <fmt/format.h>

namespace accel::config {
namespace {

using text::Strings;
using Word = std::optional<std::string>;

bool made_of(std::string_view word, std::string_view punctuation) {
  return !word.empty() && std::ranges::all_of(word, [&](unsigned char letter) {
    return std::isalnum(letter) || punctuation.find(letter) != punctuation.npos;
  });
}

/// Returns the form in which choices are compared: lower case, with underscores for hyphens.
std::string fold(std::string_view word) { return text::replace_all(text::lower(word), "-", "_"); }

Word parse_choice(const Setting& setting, std::string_view word) {
  const Strings choices = setting.choice_list();
  const auto among_choices = [&](std::string_view wanted) -> Word {
    const auto found = std::ranges::find(choices, fold(wanted), fold);
    return found == choices.end() ? Word() : *found;
  };
  if (Word exact = among_choices(word)) return exact;
  for (const std::string& synonym : text::split(setting.synonyms, "|")) {
    const Strings sides = text::split(synonym, "=");
    if (fold(sides[0]) == fold(word)) return sides[1];
  }
  // Accept booleans for a choice, because tools that rewrite YAML turn an unquoted `no` into
  // `false`.
  const auto truth = setting.type == Type::choice ? parse_boolean(word) : std::nullopt;
  if (!truth) return std::nullopt;
  if (*truth) return among_choices("true");
  return among_choices("false") ? "false" : among_choices("no");
}

/// Returns a number in canonical spelling, or nullopt if it is out of range. Forms such as +4,
/// 1_000, 4.0 and 1e8 are accepted.
Word parse_number(const Setting& setting, std::string_view word) {
  if (Word special = parse_choice(setting, word)) return special;
  if (word.starts_with('+')) word.remove_prefix(1);
  const auto value = text::to_number(text::replace_all(word, "_", ""));
  if (!value || *value < setting.min || *value > setting.max) return std::nullopt;
  const bool whole = *value == std::floor(*value);
  if (setting.type == Type::integer) return whole ? std::to_string(std::llround(*value)) : Word();
  return whole ? fmt::format("{}.0", std::llround(*value)) : fmt::format("{}", *value);
}

Word parse_truth(std::string_view word) {
  const auto truth = parse_boolean(word);
  return truth ? Word(*truth ? "true" : "false") : Word();
}

Word parse_index(std::string_view word) {
  const auto index = text::to_integer(word);
  return index && *index >= 0 && *index <= INT32_MAX ? std::to_string(*index) : Word();
}

Word parse_device(std::string_view word) {
  const bool uuid = word.starts_with("GPU-") || word.starts_with("MIG-");
  return uuid && made_of(word, "-/") ? Word(word) : parse_index(word);
}

Word parse_address(std::string_view word) {
  if (word.starts_with('[') && word.ends_with(']')) word = word.substr(1, word.size() - 2);
  const bool has_port = std::ranges::count(word, ':') == 1;
  return made_of(word, ".-_:%") && !has_port && !word.starts_with('-') ? Word(word) : Word();
}

Word parse_streams(std::string_view word) {
  const auto is_mask = [](std::string_view mask) {
    return mask.size() == 1 && mask[0] >= '0' && mask[0] <= '3';
  };
  if (is_mask(word)) return Word(word);
  const Strings pairs = text::split(word, ", ");
  const bool valid = !pairs.empty() && std::ranges::all_of(pairs, [&](const std::string& pair) {
    const Strings sides = text::split(pair, ":");
    return sides.size() == 2 && parse_index(sides[0]) && is_mask(sides[1]);
  });
  return valid ? text::join(pairs, ",") : Word();
}

Word parse_variable(std::string_view word) {
  return made_of(word.substr(0, word.find('=')), "_.") ? Word(word) : Word();
}

/// Splits a list that may be written as one string: `a,b`, `[a, b]` or `('a', 'b')`.
Strings elements(const Strings& raw) { return text::split(text::join(raw, ","), ",[]()'\" \t"); }

std::optional<Strings> parse_each(const Strings& words, Word (*parse)(std::string_view)) {
  Strings items;
  for (const std::string& word : words) {
    const Word item = parse(word);
    if (!item) return std::nullopt;
    items.push_back(*item);
  }
  return items;
}

std::optional<Strings> parse_devices(const Strings& words) {
  if (words.empty() || (words.size() == 1 && text::lower(words[0]) == "all")) return Strings{"all"};
  const auto devices = parse_each(words, parse_device);
  if (!devices) return std::nullopt;
  Strings sorted = *devices;
  std::ranges::sort(sorted);
  return std::ranges::adjacent_find(sorted) == sorted.end() ? devices : std::nullopt;
}

Word parse_scalar(const Setting& setting, const std::string& raw) {
  const std::string_view word = text::trim(raw);
  switch (setting.type) {
    case Type::toggle:
    case Type::boolean: return parse_truth(word);
    case Type::integer:
    case Type::number: return parse_number(setting, word);
    case Type::choice: return parse_choice(setting, word);
    case Type::address: return parse_address(word);
    case Type::streams: return parse_streams(word);
    default: return raw;
  }
}

}  // namespace

std::optional<bool> parse_boolean(std::string_view word) {
  const std::string lower = text::lower(word);
  for (const char* yes : {"true", "yes", "on", "y", "t", "1"}) {
    if (lower == yes) return true;
  }
  for (const char* no : {"false", "no", "off", "n", "f", "0"}) {
    if (lower == no) return false;
  }
  return std::nullopt;
}

std::optional<Strings> parse_value(const Setting& setting, const Strings& raw) {
  // Reject NUL, which neither a program's argument nor an environment variable can hold.
  if (text::join(raw, "").find('\0') != std::string::npos) return std::nullopt;
  switch (setting.type) {
    case Type::list: return raw;
    case Type::names: return elements(raw);
    case Type::indices: return parse_each(elements(raw), parse_index);
    case Type::devices: return parse_devices(elements(raw));
    case Type::variables: return parse_each(raw, parse_variable);
    case Type::booleans3:
      return elements(raw).size() == 3 ? parse_each(elements(raw), parse_truth) : std::nullopt;
    default:
      const Word item = raw.size() == 1 ? parse_scalar(setting, raw[0]) : Word();
      return item ? std::optional(Strings{*item}) : std::nullopt;
  }
}

std::string allowed_values(const Setting& setting) {
  const std::string choices = text::join(setting.choice_list(), ", ");
  switch (setting.type) {
    case Type::toggle:
    case Type::boolean: return "true or false";
    case Type::integer:
    case Type::number:
      return fmt::format("a {}number{}{} from {}{}{}",
                         setting.type == Type::integer ? "whole " : "",
                         setting.unit.empty() ? "" : " of ", setting.unit, setting.min,
                         setting.max < INT32_MAX ? fmt::format(" to {}", setting.max) : " up",
                         choices.empty() ? "" : ", or " + choices);
    case Type::choice: return "one of " + choices;
    case Type::address: return "a host name or an IP address, without a port";
    case Type::list:
    case Type::names: return "a list";
    case Type::indices: return "a list of numbers such as 0,1";
    case Type::devices: return "all, or a list of different indices or UUIDs such as 0,1";
    case Type::booleans3: return "three true or false values, such as false,false,true";
    case Type::streams: return "0 (none), 1 (stdout), 2 (stderr), 3 (both), or a list like 0:1,1:3";
    case Type::variables: return "a list of variables, each NAME=VALUE or NAME";
    case Type::path: return "a path";
    default: return "a string";
  }
}

}  // namespace accel::config
