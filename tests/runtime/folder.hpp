// A folder of checkpoints for the tests that all ranks run together.
#pragma once

#include <filesystem>

#include "runtime/support.hpp"

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

inline const fs::path kFolder = "checkpoints_test";

/// Runs `action` on the folder while no rank is using the folder.
inline void meanwhile(const std::function<void()>& action) {
  acc().barrier();
  if (acc().is_main()) action();
  acc().barrier();
}

/// A fixture that gives each test an empty folder, and removes the folder afterwards.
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
