// Tests which pieces of a rank's output are kept apart, so that their order can be judged later.
#include "supervise/output/tail.hpp"

#include "support/catch.hpp"

using namespace accel;

TEST_CASE("pieces whose order is unknown take in no earlier or later bytes") {
  supervise::Tail tail;
  tail.add(true, "first ");
  tail.add(true, "warning\n");
  tail.add(true, "error\n", /*overlaps_next=*/true);
  tail.add(false, "step 1\n");
  tail.add(false, "step 2\n");
  tail.add(false, "step 3\n");

  text::Strings pieces;
  for (const analysis::Chunk& chunk : tail.chunks())
    pieces.push_back(chunk.bytes + (chunk.overlaps_next ? "overlaps" : ""));
  CHECK(pieces ==
        text::Strings{"first warning\n", "error\noverlaps", "step 1\n", "step 2\nstep 3\n"});
}
