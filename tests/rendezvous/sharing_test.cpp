// Tests how a machine's devices are shared out among a scheduler's tasks.
#include "rendezvous/coordinator/sharing.hpp"

#include "rendezvous/coordinator/membership.hpp"
#include "support/catch.hpp"

namespace accel::rendezvous {
namespace {

/// Each text lists the devices that one task sees, a letter for each. Returns the letter that each
/// task gets, or the text of the shortage.
std::string share(const text::Strings& tasks, bool exclusive = true) {
  std::vector<Join> all;
  for (const std::string& visible : tasks) {
    Join& join =
        all.emplace_back(Join{.host_name = "n", .shares_machine = true, .exclusive = exclusive});
    for (const char device : visible) join.devices.emplace_back(1, device);
  }
  std::vector<Assignment> assignments = assign_ranks(all, all[0], 0);
  const Shortage shortage = share_devices(all, assignments);
  std::string chosen;
  for (const Assignment& assignment : assignments)
    chosen += tasks[assignment.index][assignment.devices.at(0)];
  return shortage.text.empty() ? chosen : (shortage.fatal ? "fatal: " : "") + shortage.text;
}

TEST_CASE("tasks get distinct devices, however they are bound") {
  CHECK(share({"abcd", "abcd", "abcd", "abcd"}) == "abcd");
  CHECK(share({"ab", "ab", "cd", "cd"}) == "abcd");
  CHECK(share({"ab", "cd", "ab", "cd"}) == "adbc");
  CHECK(share({"ab", "bc", "cd", "a"}) == "bcda");
}

TEST_CASE("too few devices end the job only if that is certain and not meant") {
  CHECK_CONTAINS(share({"ab", "ab", "ab"}), "fatal: 3 ranks on n have only 2 GPUs");
  CHECK(share({"a", "a"}, false) == "2 ranks on n seem to share 1 GPU");
}

}  // namespace
}  // namespace accel::rendezvous
