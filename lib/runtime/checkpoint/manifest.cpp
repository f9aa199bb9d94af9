#include "checkpoint/manifest.hpp"

#include <nlohmann/json.hpp>

#include "checkpoint/files.hpp"
#include "contract/json.hpp"

namespace accel::detail {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr const char* kName = "manifest.json";
constexpr std::int64_t kMaxBytes = 16 << 20;

/// Opens a checkpoint's file and returns `look(file)`. Throws DamagedCheckpoint if the file is
/// missing or its bytes cannot be read. Errors that do not show damage, such as a lack of
/// permission, are rethrown unchanged.
auto inspect(const fs::path& path, const auto& look) {
  try {
    return look(File::open(path));
  } catch (const std::system_error& error) {
    const std::error_code code = error.code();
    if (code == std::errc::no_such_file_or_directory) {
      throw DamagedCheckpoint(path.filename().string() + " is missing");
    }
    if (code == std::errc::io_error || code == std::errc::invalid_argument) {
      throw DamagedCheckpoint(error.what());
    }
    throw;
  }
}

}  // namespace

Manifest Manifest::read(const fs::path& checkpoint) try {
  json text = inspect(checkpoint / kName, [](const File& file) {
    if (file.size() > kMaxBytes) throw DamagedCheckpoint("its manifest is far too long");
    return contract::parse_json(file.read(0, file.size()));
  });
  // All format versions compute this checksum in the same way. It is checked before the version, so
  // that a damaged manifest is not mistaken for a newer format.
  const json sum = text.at("crc32");
  text.erase("crc32");
  if (sum != crc32_of(text.dump())) throw DamagedCheckpoint("its manifest has the wrong checksum");
  if (const int format = text.at("format"); format > kFormat) {
    throw std::runtime_error(checkpoint.string() + " has format " + std::to_string(format) +
                             ", which needs a newer accel");
  }
  Manifest manifest{.format = text.at("format"),
                    .world_size = text.at("world_size"),
                    .finite = text.value("finite", true),
                    .crc32 = sum};
  if (manifest.world_size < 1) throw DamagedCheckpoint("its manifest is malformed");
  if (text.contains("loss")) manifest.loss = text.at("loss").get<double>();
  for (const auto& [name, file] : text.at("files").items()) {
    manifest.files[name] = {file.at("bytes"), file.at("crc32")};
  }
  return manifest;
} catch (const json::exception&) {
  throw DamagedCheckpoint("its manifest is malformed");
}

void Manifest::write(const fs::path& checkpoint) const {
  json text{{"format", format}, {"world_size", world_size}, {"finite", finite}};
  if (loss) text["loss"] = *loss;
  for (const auto& [name, file] : files) {
    text["files"][name] = {{"bytes", file.bytes}, {"crc32", file.crc32}};
  }
  const std::uint32_t sum = crc32_of(text.dump());
  text["crc32"] = sum;
  File file = File::create(checkpoint / kName);
  file.append(text.dump(2) + "\n");
  file.sync();
}

void Manifest::verify(const fs::path& checkpoint) const {
  for (const auto& [name, expected] : files) {
    inspect(checkpoint / name, [&](const File& file) {
      if (file.size() != expected.bytes) {
        throw DamagedCheckpoint(name + " has " + std::to_string(file.size()) + " bytes, not " +
                                std::to_string(expected.bytes));
      }
      if (file.crc32() != expected.crc32) throw DamagedCheckpoint(name + " has the wrong checksum");
    });
  }
}

}  // namespace accel::detail
