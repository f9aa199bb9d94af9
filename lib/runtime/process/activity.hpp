// Records which collective the rank is in, so that observer/observer.cpp can report it to `accel
// launch`, which diagnoses hangs from it.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "protocol/shared/observer.hpp"

namespace accel::detail {

/// The element type and the sizes of one tensor in a collective.
struct Shape {
  const char* type = "";
  std::span<const std::int64_t> sizes;
};

/// Shapes are recorded for at most this many of a collective's tensors.
inline constexpr std::size_t kMaxShapes = 4;

/// Records that the calling thread enters a collective, perhaps from within another. `kind` must be
/// a string literal, because it is not copied: recording allocates no memory.
void note_enter(std::string_view kind, std::span<const Shape> shapes);
/// Records that the calling thread starts to connect to the other ranks, and the stack of that
/// call. Hang reports show this as a collective named "join", which has no sequence number.
void note_join();
/// Records that the latest operation begun with `note_enter` or `note_join` has ended.
void note_leave();
/// Records that the rank has done some work, which shows that it is not hung.
void note_progress();

/// Marks a scope inside a collective as communication or as computation.
///
/// The all-reduce of the gradients overlaps the backward pass. A rank that is stuck in the backward
/// pass keeps the others waiting, so while the rank computes, it is reported as not having entered
/// the collective.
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

/// The rank's progress counter and the collective that it is in, if any, copied at one moment.
struct Activity {
  std::uint64_t progress = 0;
  protocol::ProcessGroup group;  ///< The state of the collectives. Its stacks are left empty.
  pid_t caller = 0;  ///< The thread that called the pending or last collective; 0 if none has.
  /// The stack of `caller` while it connects to the other ranks; otherwise empty.
  std::vector<void*> join_stack;

  bool waiting() const { return !group.pending.kind.empty(); }
};

Activity current_activity();

}  // namespace accel::detail
