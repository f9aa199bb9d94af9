// Loads the example's images: the built-in digits, or a folder of files in MNIST's format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace train {

struct Images {
  std::int64_t pixels_each = 0;
  std::vector<float> pixels;  ///< Values from 0 to 1, one image after another.
  std::vector<std::int64_t> labels;
};

struct Data {
  std::string name;
  Images train;
  Images test;
  std::int64_t classes = 0;
};

/// Returns "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine
/// Learning Repository, 1998), from scikit-learn's copy. Every fifth of the 1,797 images is a test
/// image.
Data digits();

/// Reads the four files of MNIST's layout. Throws std::runtime_error, naming the file at fault.
Data read_idx_folder(const std::filesystem::path& folder);

}  // namespace train
