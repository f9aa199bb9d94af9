// Lists of hosts, as users write them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"

namespace accel::placement {

struct Target {
  std::string name;        ///< As ssh takes it, perhaps with a user. Never an option.
  std::vector<int> slots;  ///< The numbers of the devices to use; none if the list does not say.

  /// The name without its user.
  std::string host() const { return name.substr(name.rfind('@') + 1); }
  bool operator==(const Target&) const = default;
};

using Targets = std::vector<Target>;

// All of these throw an Error that starts with `where`.

/// Entries such as "a" and "user@b:4".
Targets parse_hosts(const text::Strings& entries, const std::string& where);

/// Lines such as "a slots=4", "b:4" and "c". As for MPI, a host's lines add up.
Targets parse_hostfile(std::string_view text, const std::string& where);

/// DeepSpeed's filters, such as "a@b:0,2".
Targets include(const Targets& all, std::string_view filter, const std::string& where);
Targets exclude(const Targets& all, std::string_view filter, const std::string& where);

}  // namespace accel::placement
