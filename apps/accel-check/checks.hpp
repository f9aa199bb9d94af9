// What `accel test` checks on every rank.
#pragma once

#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include <accel/fwd.hpp>

namespace accel::check {

/// What a check found wrong on this rank, and the likely fix. A check throws it only after its
/// last collective, so the ranks stay in step.
class Failure : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

struct Subject {
  const Accelerator& accelerator;
  std::optional<int> world_size;  ///< What the user asked for.
  bool spoiled;                   ///< Whether this rank is to falsify what the check observes.
};

struct Check {
  enum Kind { plain, spoilable, timing };

  std::string_view name;
  Kind kind;
  std::string (*run)(const Subject&);  ///< Returns the detail for the table.
};

std::span<const Check> checks();

/// What most often helps when ranks cannot talk.
std::string network_mend();

}  // namespace accel::check
