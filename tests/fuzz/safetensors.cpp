#include "checkpoint/safetensors.hpp"

#include <fstream>

#include "target.hpp"

namespace accel::fuzz {
namespace {

void take_header(const std::string& bytes) {
  const std::string path = scratch() + "/model.safetensors";
  const std::uint64_t length = bytes.size();
  std::ofstream(path).write(reinterpret_cast<const char*>(&length), sizeof length)
      << bytes << std::string(26, '\0');
  try {
    detail::Header::read(detail::File::open(path)).shapes();
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): that is how it refuses.
  }
}

const bool kAdded = add({"safetensors",
                         {R"({"__metadata__": {"format": "pt"},
                              "a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
                              "b": {"dtype": "BF16", "shape": [], "data_offsets": [24, 26]},
                              "c": {"dtype": "I64", "shape": [0, 4, 4], "data_offsets": [26, 26]}})"},
                         take_header});

}  // namespace
}  // namespace accel::fuzz
