#include "config/load.hpp"

#include <algorithm>
#include <iterator>

#include "config/files.hpp"
#include "config/reader.hpp"

namespace accel::config {

Loaded load(const Config& flags, const Environment& environment) {
  Loaded loaded{.file = file_to_read(flags, environment)};
  if (loaded.file) {
    Reading file = read_document(open_document(*loaded.file), *loaded.file, flags.is_on("strict"));
    loaded.config = std::move(file.config);
    loaded.warnings = std::move(file.warnings);
    loaded.errors = std::move(file.errors);
  }
  loaded.config.merge(flags);
  std::ranges::move(loaded.config.problems(), std::back_inserter(loaded.errors));
  return loaded;
}

}  // namespace accel::config
