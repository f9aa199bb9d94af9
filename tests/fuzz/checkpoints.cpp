#include <fstream>

#include "checkpoint/files.hpp"
#include "checkpoint/manifest.hpp"
#include "process/heartbeat.hpp"
#include "protocol/shared/envelope.hpp"
#include "target.hpp"

// No launcher watches this program.
void accel::detail::post_progress() {}

namespace accel::fuzz {
namespace {

void take_manifest(const std::string& bytes) {
  // With the right sum, if it can have one, so that the rest of the reader gets its turn.
  auto text = protocol::decode(R"({"type": "manifest", "body": )" + bytes + "}")
                  .value_or(protocol::Envelope{})
                  .body;
  if (text.is_object() && text.erase("crc32") > 0) {
    const auto sum = detail::crc32_of(text.dump());
    text["crc32"] = sum;
  }
  std::ofstream(scratch() + "/manifest.json") << (text.is_object() ? text.dump() : bytes);
  try {
    detail::Manifest::read(scratch()).verify(scratch());
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): that is how it refuses.
  }
}

const bool kAdded = add({"manifests",
                         {R"({"format": 2, "world_size": 2, "finite": true, "loss": 0.5, "crc32": 0,
                              "files": {"manifest.json": {"bytes": 120, "crc32": 7}}})"},
                         take_manifest});

}  // namespace
}  // namespace accel::fuzz
