#include "checkpoint/folder.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>

#include <nlohmann/json.hpp>
#include <zlib.h>

#include "checkpoint/files.hpp"
#include "process/heartbeat.hpp"

namespace accel::detail {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr int kFormat = 1;
constexpr const char* kManifest = "manifest.json";
constexpr std::string_view kPrefix = "checkpoint-";
constexpr std::size_t kDigits = 6;
/// Being written or being removed; whatever has this suffix may be deleted.
constexpr const char* kPartial = ".partial";
constexpr const char* kDamaged = ".damaged";

struct Damage : std::runtime_error {
  using runtime_error::runtime_error;
};

std::uint32_t checksum(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string read_part(const fs::path& checkpoint, const std::string& name) {
  post_progress();
  try {
    return read_file(checkpoint / name);
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::no_such_file_or_directory) throw Damage(name + " is missing");
    if (error.code() == std::errc::io_error) throw Damage(error.what());
    throw;
  }
}

/// Returns the world size that saved it.
int verify(const fs::path& checkpoint) try {
  json manifest = json::parse(read_part(checkpoint, kManifest));
  if (const int format = manifest.at("format"); format > kFormat) {
    throw std::runtime_error(checkpoint.string() + " has format " + std::to_string(format) +
                             ", which needs a newer accel");
  }
  const json sum = manifest.at("crc32");
  manifest.erase("crc32");
  if (sum != checksum(manifest.dump())) throw Damage("its manifest has the wrong checksum");
  for (const auto& [name, file] : manifest.at("files").items()) {
    const std::string bytes = read_part(checkpoint, name);
    if (file.at("bytes") != bytes.size()) {
      throw Damage(name + " has " + std::to_string(bytes.size()) + " bytes, not " +
                   file.at("bytes").dump());
    }
    if (file.at("crc32") != checksum(bytes)) throw Damage(name + " has the wrong checksum");
  }
  return manifest.at("world_size");
} catch (const json::exception&) {
  throw Damage("its manifest is malformed");
}

void remove_quietly(const fs::path& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

}  // namespace

std::vector<CheckpointFolder::Entry> CheckpointFolder::entries() const {
  std::vector<Entry> found;
  if (!fs::exists(path_)) return found;
  for (const auto& entry : fs::directory_iterator(path_)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kPrefix) || !entry.is_directory()) continue;
    long number = 0;
    const char* digits = &name[kPrefix.size()];
    const auto [suffix, error] = std::from_chars(digits, name.data() + name.size(), number);
    // Others' folders, such as the checkpoint-500 of transformers, are not ours to prune.
    if (error != std::errc() || std::cmp_less(suffix - digits, kDigits)) continue;
    found.push_back({number, suffix, entry.path()});
  }
  std::ranges::sort(found, std::greater(), &Entry::number);
  return found;
}

std::optional<CheckpointFolder::Saved> CheckpointFolder::newest_whole() {
  std::vector<fs::path> damaged;
  for (const Entry& entry : entries()) {
    if (!entry.suffix.empty()) continue;
    try {
      const int world_size = verify(entry.path);
      // Under their old names they would count among those to keep, and push out whole ones.
      std::error_code read_only;
      for (const auto& path : damaged) fs::rename(path, path.string() + kDamaged, read_only);
      searched_ = true;
      return Saved{entry.path, world_size};
    } catch (const Damage& damage) {
      notice(entry.path.string() + " is damaged: " + damage.what());
      damaged.push_back(entry.path);
    }
  }
  if (!damaged.empty()) {
    throw std::runtime_error("every checkpoint in " + path_.string() +
                             " is damaged; move them away to start from the beginning");
  }
  searched_ = true;
  return std::nullopt;
}

/// Two runs in one folder would prune each other's work.
void CheckpointFolder::claim() {
  if (lock_) return;
  fs::create_directories(path_);
  Fd lock(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock) throw_errno("cannot open " + path_.string());
  // Any other failure means a file system without locks.
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw std::runtime_error("another running job saves to " + path_.string() +
                             "; choose another folder");
  }
  if (!searched_ && std::ranges::count(entries(), "", &Entry::suffix) > 0) {
    throw std::runtime_error(path_.string() + " has the checkpoints of an earlier run; call " +
                             "resume() before save(), or choose another folder");
  }
  lock_ = std::move(lock);
}

fs::path CheckpointFolder::add(int world_size, const std::function<void(const WriteFile&)>& fill) {
  claim();
  long number = 1;
  for (const Entry& entry : entries()) {
    if (entry.suffix == kPartial) {
      fs::remove_all(entry.path);
    } else {
      number = std::max(number, entry.number + 1);
    }
  }
  std::string digits = std::to_string(number);
  digits.insert(0, kDigits - std::min(kDigits, digits.size()), '0');
  fs::path checkpoint = path_ / (std::string(kPrefix) + digits);
  const fs::path partial = checkpoint.string() + kPartial;

  try {
    fs::create_directory(partial);
    json manifest{{"format", kFormat}, {"world_size", world_size}, {"files", json::object()}};
    fill([&](const std::string& name, std::string_view bytes) {
      write_file(partial / name, bytes);
      manifest["files"][name] = {{"bytes", bytes.size()}, {"crc32", checksum(bytes)}};
      post_progress();
    });
    const std::uint32_t sum = checksum(manifest.dump());
    manifest["crc32"] = sum;
    write_file(partial / kManifest, manifest.dump(2) + "\n");
    sync_folder(partial);
    rename_durably(partial, checkpoint);
  } catch (...) {
    remove_quietly(partial);
    throw;
  }
  prune();
  return checkpoint;
}

void CheckpointFolder::prune() const {
  int seen = 0;
  for (const Entry& entry : entries()) {
    if (keep_ == 0 || !entry.suffix.empty() || ++seen <= keep_) continue;
    // The name goes first, so that a kill cannot leave half a checkpoint under it.
    const fs::path doomed = entry.path.string() + kPartial;
    std::error_code error;
    fs::rename(entry.path, doomed, error);
    if (error) notice("cannot remove " + entry.path.string() + ": " + error.message());
    remove_quietly(doomed);
  }
}

}  // namespace accel::detail
