#include "placement/hosts.hpp"

#include <algorithm>
#include <cctype>
#include <map>
#include <numeric>
#include <set>

#include <fmt/format.h>

#include "base/os/error.hpp"

namespace accel::placement {
namespace {

constexpr int kMostSlots = 4096;

[[noreturn]] void refuse(const std::string& where, std::string_view word, std::string_view fault) {
  throw Error(fmt::format("{}: '{}' {}", where, text::printable(word.substr(0, 80)), fault));
}

std::vector<int> first_slots(std::size_t count) {
  std::vector<int> slots(count);
  std::iota(slots.begin(), slots.end(), 0);
  return slots;
}

std::vector<int> parse_slots(std::string_view count, const std::string& where) {
  const auto number = text::to_integer(count);
  if (!number || *number < 1 || *number > kMostSlots) {
    refuse(where, count, fmt::format("is not a number of slots from 1 to {}", kMostSlots));
  }
  return first_slots(*number);
}

Target parse_target(std::string_view word, const std::string& where) {
  Target target{std::string(word)};
  if (std::ranges::count(word, ':') == 1) {  // An IPv6 address has more.
    target.name = word.substr(0, word.find(':'));
    target.slots = parse_slots(word.substr(word.find(':') + 1), where);
  }
  // ssh hands names to the shell in ProxyCommand and the like, so they are kept plain.
  const bool plain = std::ranges::all_of(target.name, [](unsigned char letter) {
    return std::isalnum(letter) || std::string_view("._-:@").find(letter) != std::string::npos;
  });
  if (!plain || target.host().empty() || target.name.starts_with('-') ||
      target.name.starts_with('@') || target.host().starts_with('-')) {
    refuse(where, word, "is not a host; write NAME or USER@NAME, in letters, digits, . _ and -");
  }
  return target;
}

/// The slots that a filter names on each host, where naming none means all.
std::map<std::string, std::set<int>> parse_filter(const Targets& all, std::string_view filter,
                                                  const std::string& where) {
  std::map<std::string, std::set<int>> named;
  for (const std::string& part : text::split(filter, "@")) {
    const std::size_t colon = std::min(part.find(':'), part.size());
    const std::string name(text::trim(part.substr(0, colon)));
    const auto target = std::ranges::find(all, name, &Target::host);
    if (target == all.end()) refuse(where, name, "is not one of the job's hosts");
    std::set<int>& slots = named[name];
    if (colon == part.size()) slots.insert(target->slots.begin(), target->slots.end());
    for (const std::string& word : text::split(part.substr(colon), ":, ")) {
      const auto slot = text::to_integer(word);
      if (!slot || std::ranges::count(target->slots, *slot) == 0) {
        refuse(where, word,
               fmt::format("is not a slot of {}, which has {}", name,
                           text::count(std::ssize(target->slots), "slot")));
      }
      slots.insert(static_cast<int>(*slot));
    }
  }
  return named;
}

Targets keep(const Targets& all, std::string_view filter, const std::string& where, bool if_named) {
  const auto named = parse_filter(all, filter, where);
  Targets kept;
  for (Target target : all) {
    const auto entry = named.find(target.host());
    if (entry == named.end()) {
      if (!if_named) kept.push_back(std::move(target));
      continue;
    }
    const bool counted = !target.slots.empty();
    std::erase_if(target.slots, [&](int slot) { return entry->second.contains(slot) != if_named; });
    if (counted ? !target.slots.empty() : if_named) kept.push_back(std::move(target));
  }
  if (kept.empty()) refuse(where, filter, "leaves no slot to run on");
  return kept;
}

}  // namespace

Targets parse_hosts(const text::Strings& entries, const std::string& where) {
  Targets targets;
  for (const std::string& entry : entries) {
    const Target target = parse_target(entry, where);
    if (std::ranges::count(targets, target.name, &Target::name) > 0) {
      refuse(where, target.name, "is listed twice; for two ranks on one host write HOST:2");
    }
    targets.push_back(target);
  }
  if (targets.empty()) throw Error(where + " names no host");
  return targets;
}

Targets parse_hostfile(std::string_view text, const std::string& where) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  Targets targets;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    const text::Strings words = text::split(line.substr(0, line.find('#')), " \t\r");
    if (words.empty()) continue;

    const std::string here = fmt::format("{}:{}", where, number);
    Target target = parse_target(words.front(), here);
    for (auto word = words.begin() + 1; word != words.end(); ++word) {
      if (word->starts_with("slots=")) {
        target.slots = parse_slots(word->substr(word->find('=') + 1), here);
      } else if (!word->starts_with("max_slots=") && !word->starts_with("max-slots=")) {
        refuse(here, *word, "is not understood; each line must be HOST or HOST slots=N");
      }
    }
    const auto earlier = std::ranges::find(targets, target.name, &Target::name);
    if (earlier == targets.end()) {
      targets.push_back(std::move(target));
    } else {
      earlier->slots = first_slots(std::max<std::size_t>(earlier->slots.size(), 1) +
                                   std::max<std::size_t>(target.slots.size(), 1));
    }
  }
  if (targets.empty()) throw Error(where + " names no host; write a line HOST slots=N for each");
  return targets;
}

Targets include(const Targets& all, std::string_view filter, const std::string& where) {
  return keep(all, filter, where, true);
}

Targets exclude(const Targets& all, std::string_view filter, const std::string& where) {
  return keep(all, filter, where, false);
}

}  // namespace accel::placement
