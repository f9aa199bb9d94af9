// A libFuzzer target for the config reader and editor.
// docs/internals/development.md says how to run it.
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "exercise.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string broken = accel::config::exercise({reinterpret_cast<const char*>(data), size});
  if (broken.empty()) return 0;
  std::fprintf(stderr, "%s\n", broken.c_str());
  std::abort();
}
