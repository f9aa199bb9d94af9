#include "plan/hosts.hpp"

#include <algorithm>
#include <cctype>
#include <map>
#include <numeric>
#include <set>

#include <fmt/format.h>

#include "base/os/error.hpp"
#include "base/os/fd.hpp"
#include "config/row.hpp"

namespace accel::plan {
namespace {

constexpr int kMaxSlots = 4096;
constexpr std::size_t kLargestHostfile = 16 << 20;

/// Throws an Error about `word`. If an invisible character is the likely cause, such as the NUL
/// bytes of a UTF-16 file, the message says so.
[[noreturn]] void refuse(const std::string& where, std::string_view word,
                         std::string_view problem) {
  if (text::contains(word, std::string_view("\0", 1))) {
    throw Error(where + ": the file is not UTF-8 text; save it as UTF-8");
  }
  throw Error(fmt::format("{}: '{}' {}{}", where, text::printable(word.substr(0, 80)), problem,
                          text::lookalike_in(word)));
}

std::vector<int> parse_slots(std::string_view count, const std::string& where) {
  const auto number = text::to_integer(count);
  if (!number || *number < 1 || *number > kMaxSlots) {
    refuse(where, count, fmt::format("is not a number of slots from 1 to {}", kMaxSlots));
  }
  std::vector<int> slots(*number);
  std::iota(slots.begin(), slots.end(), 0);
  return slots;
}

HostEntry parse_target(std::string_view word, const std::string& where) {
  HostEntry target{std::string(word)};
  // More than one colon means an IPv6 address, not HOST:SLOTS.
  if (std::ranges::count(word, ':') == 1) {
    target.name = word.substr(0, word.find(':'));
    target.slots = parse_slots(word.substr(word.find(':') + 1), where);
  }
  // Allow only plain characters, because ssh hands host names to a shell in ProxyCommand and
  // similar options.
  const bool plain = std::ranges::all_of(target.name, [](unsigned char letter) {
    return std::isalnum(letter) || std::string_view("._-:@").find(letter) != std::string::npos;
  });
  if (!plain || target.host().empty() || target.name.starts_with('-') ||
      target.name.starts_with('@') || target.host().starts_with('-')) {
    refuse(where, word, "is not a host; write NAME or USER@NAME, in letters, digits, . _ and -");
  }
  return target;
}

/// Parses a DeepSpeed filter into the slots that it names on each host. A host without a list of
/// slots stands for all of its slots.
std::map<std::string, std::set<int>> parse_filter(const HostList& all, std::string_view filter,
                                                  const std::string& where) {
  std::map<std::string, const HostEntry*> by_name;
  for (const HostEntry& entry : all) by_name.emplace(entry.host(), &entry);
  std::map<std::string, std::set<int>> named;
  for (const std::string& part : text::split(filter, "@")) {
    const std::size_t colon = std::min(part.find(':'), part.size());
    const std::string name(text::trim(part.substr(0, colon)));
    const HostEntry* target = by_name[name];
    if (!target) refuse(where, name, "is not one of the job's hosts");
    std::set<int>& slots = named[name];
    if (colon == part.size()) slots.insert(target->slots.begin(), target->slots.end());
    for (const std::string& word : text::split(part.substr(colon), ":, ")) {
      const auto slot = text::to_integer(word);
      if (!slot || std::ranges::count(target->slots, *slot) == 0) {
        refuse(where, word,
               fmt::format("is not a slot of {}, which has {}", name,
                           target->slots.empty() ? "no stated slots"
                                                 : text::count(std::ssize(target->slots), "slot")));
      }
      slots.insert(static_cast<int>(*slot));
    }
  }
  return named;
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

text::Strings words_of(std::string_view line) {
  return text::split(line.substr(0, line.find('#')), " \t\r");
}

}  // namespace

HostList parse_hosts(const text::Strings& entries, const std::string& where) {
  HostList targets;
  std::set<std::string> names;
  for (const std::string& entry : entries) {
    const HostEntry target = parse_target(entry, where);
    if (!names.insert(target.name).second) {
      refuse(where, target.name, "is listed twice; for two ranks on one host write HOST:2");
    }
    targets.push_back(target);
  }
  if (targets.empty()) throw Error(where + " names no host");
  return targets;
}

HostList parse_hostfile(std::string_view text, const std::string& where) {
  text = text::without_bom(text);
  HostList targets;
  std::map<std::string, std::size_t> places;
  std::size_t ranks = 0;
  for (int number = 1; !text.empty(); ++number) {
    const text::Strings words = words_of(take_line(text));
    if (words.empty()) continue;

    const std::string here = fmt::format("{}:{}", where, number);
    HostEntry target = parse_target(words.front(), here);
    for (auto word = words.begin() + 1; word != words.end(); ++word) {
      if (word->starts_with("slots=")) {
        target.slots = parse_slots(word->substr(word->find('=') + 1), here);
      } else if (!word->starts_with("max_slots=") && !word->starts_with("max-slots=")) {
        refuse(here, *word, "is not understood; each line must be HOST or HOST slots=N");
      }
    }
    const std::size_t slots = std::max<std::size_t>(target.slots.size(), 1);
    ranks += slots;
    if (ranks > config::kMostRanks) {
      refuse(here, target.name,
             fmt::format("takes the job past the limit of {} ranks", config::kMostRanks));
    }
    const auto [place, is_new] = places.emplace(target.name, targets.size());
    if (is_new) {
      targets.push_back(std::move(target));
      continue;
    }
    std::vector<int>& sum = targets[place->second].slots;
    const std::size_t wanted = std::max<std::size_t>(sum.size(), 1) + slots;
    while (sum.size() < wanted) sum.push_back(static_cast<int>(sum.size()));
  }
  if (targets.empty()) throw Error(where + " names no host; write a line HOST slots=N for each");
  return targets;
}

HostList read_hostfile(const config::Cited<text::Strings>& path) {
  const auto text = read_file(path.value.front(), kLargestHostfile + 1);
  if (!text) {
    const std::string cause = errno_text();
    throw Error(fmt::format("cannot read {}: {}", path.citation, cause));
  }
  if (text->size() > kLargestHostfile) {
    throw Error(fmt::format("{} is larger than the limit of {}; is it a hostfile?", path.citation,
                            text::bytes(kLargestHostfile)));
  }
  return parse_hostfile(*text, path.value.front());
}

std::string first_host_in(const std::string& path) {
  const std::string text = read_file(path, kLargestHostfile).value_or("");
  for (std::string_view rest = text::without_bom(text); !rest.empty();) {
    const text::Strings words = words_of(take_line(rest));
    if (!words.empty()) return parse_target(words.front(), path).host();
  }
  return {};
}

HostList filter(const HostList& all, const config::Cited<std::string>& choice, bool excludes) {
  if (choice.value.empty()) return all;
  const auto named = parse_filter(all, choice.value, choice.citation);
  HostList kept;
  for (HostEntry target : all) {
    const auto entry = named.find(target.host());
    if (entry == named.end()) {
      if (excludes) kept.push_back(std::move(target));
      continue;
    }
    const bool counted = !target.slots.empty();
    std::erase_if(target.slots, [&](int slot) { return entry->second.contains(slot) == excludes; });
    if (counted ? !target.slots.empty() : !excludes) kept.push_back(std::move(target));
  }
  if (kept.empty()) throw Error(choice.citation + " leaves no slot to run on");
  return kept;
}

int count_slots(const HostList& hosts) {
  int count = 0;
  for (const HostEntry& host : hosts) count += static_cast<int>(host.slots.size());
  return count;
}

}  // namespace accel::plan
