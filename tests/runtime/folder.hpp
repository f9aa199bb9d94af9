// A folder of checkpoints for the tests that all ranks run together.
#pragma once

#include <filesystem>

#include "runtime/support.hpp"

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

inline const fs::path kFolder = "checkpoints_test";

/// Does something to the folder while no rank is using it.
inline void meanwhile(const std::function<void()>& action) {
  acc().barrier();
  if (acc().is_main()) action();
  acc().barrier();
}

/// Gives each test an empty folder, and leaves none.
struct CleanFolder {
  CleanFolder() {
    meanwhile([] { fs::remove_all(kFolder); });
  }
  ~CleanFolder() {
    meanwhile([] { fs::remove_all(kFolder); });
  }
};

inline Names listing() {
  Names names;
  meanwhile([] {});
  for (const auto& entry : fs::directory_iterator(kFolder))
    names.push_back(entry.path().filename());
  std::ranges::sort(names);
  meanwhile([] {});
  return names;
}
