// What the rank is doing, recorded for the observer. Recording allocates nothing.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <span>
#include <string_view>

#include "protocol/shared/observer.hpp"

namespace accel::detail {

struct Shape {
  const char* type = "";
  std::span<const std::int64_t> sizes;
};

/// So many of a collective's tensors are recorded.
inline constexpr std::size_t kMostShapes = 4;

/// The calling thread enters a collective, perhaps from within another. `kind` is a literal.
void note_enter(std::string_view kind, std::span<const Shape> shapes);
/// The same for the meeting of the ranks, which has no number.
void note_join();
void note_leave();
void note_progress();

/// The gradients' all-reduce overlaps the backward pass. A rank that is stuck in that pass keeps
/// the others waiting, so while it computes it counts as not having entered.
class Phase {
 public:
  enum Kind { exchanging, computing };

  explicit Phase(Kind kind);
  Phase(const Phase&) = delete;
  Phase& operator=(const Phase&) = delete;
  ~Phase();

 private:
  Kind before_;
};

struct Activity {
  std::uint64_t progress = 0;
  protocol::ProcessGroup group;  ///< Without a stack.
  pid_t caller = 0;  ///< The thread that called the pending or last collective; 0 if none.

  bool waiting() const { return !group.pending.kind.empty(); }
};

Activity current_activity();

}  // namespace accel::detail
