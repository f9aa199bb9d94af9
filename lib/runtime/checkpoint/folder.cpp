#include "checkpoint/folder.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>

#include "process/system.hpp"

namespace accel::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "checkpoint-";
constexpr std::size_t kDigits = 6;
/// The suffix of a checkpoint that is being written or removed. Such a folder may be deleted.
constexpr const char* kPartial = ".partial";
constexpr const char* kDamaged = ".damaged";

std::optional<Manifest> manifest_if_intact(const fs::path& checkpoint) {
  try {
    return Manifest::read(checkpoint);
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

void remove_quietly(const fs::path& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

}  // namespace

PartialCheckpoint::PartialCheckpoint(fs::path path)
    : path_(std::move(path)), partial_(path_.string() + kPartial) {
  fs::create_directory(partial_);
}

PartialCheckpoint::~PartialCheckpoint() { remove_quietly(partial_); }

File& PartialCheckpoint::add_file(const std::string& name) {
  return files_.emplace(name, File::create(partial_ / name)).first->second;
}

void PartialCheckpoint::complete(Manifest manifest) {
  // Start the disk writes first, so that they overlap with computing the checksums.
  for (const auto& entry : files_) entry.second.start_sync();
  for (const auto& [name, file] : files_) manifest.files[name] = {file.size(), file.crc32()};
  for (const auto& entry : files_) entry.second.sync();
  manifest.write(partial_);
  sync_folder(partial_);
  rename_durably(partial_, path_);
}

std::vector<CheckpointFolder::Entry> CheckpointFolder::entries() const {
  std::vector<Entry> found;
  if (!fs::exists(path_)) return found;
  for (const auto& entry : fs::directory_iterator(path_)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kPrefix) || !entry.is_directory()) continue;
    long number = 0;
    const char* digits = &name[kPrefix.size()];
    const auto [suffix, error] = std::from_chars(digits, name.data() + name.size(), number);
    // Ignore other programs' folders, such as transformers' checkpoint-500, so they are never
    // pruned.
    if (error != std::errc() || std::cmp_less(suffix - digits, kDigits)) continue;
    found.push_back({number, suffix, entry.path()});
  }
  std::ranges::sort(found, std::greater(), &Entry::number);
  return found;
}

CheckpointFolder::Contents CheckpointFolder::contents() const {
  Contents found;
  for (const Entry& entry : entries()) {
    if (!entry.suffix.empty()) continue;
    found.emplace(entry.number, manifest_if_intact(entry.path).value_or(Manifest()).crc32);
  }
  return found;
}

std::optional<CheckpointFolder::Saved> CheckpointFolder::open_newest() {
  Contents before = contents();
  std::optional<Saved> chosen;
  std::vector<fs::path> damaged;
  for (const Entry& entry : entries()) {
    if (!entry.suffix.empty()) continue;
    try {
      const Manifest manifest = Manifest::read(entry.path);
      if (chosen && !manifest.finite) continue;
      manifest.verify(entry.path);
      if (chosen) {
        notice("the weights in " + chosen->path.string() + " are not finite; going back to " +
               entry.path.string());
      }
      chosen = {entry.path, manifest};
      if (manifest.finite) break;
    } catch (const DamagedCheckpoint& damage) {
      notice(entry.path.string() + " is damaged: " + damage.what());
      damaged.push_back(entry.path);
    }
  }
  if (!chosen && !damaged.empty()) {
    throw std::runtime_error("every checkpoint in " + path_.string() +
                             " is damaged; move them away to start from the beginning");
  }
  if (chosen && !chosen->manifest.finite) {
    notice("the weights in " + chosen->path.string() + " are not finite, and no checkpoint's are");
  }
  // Rename the damaged checkpoints. Otherwise `prune` would count them among the `keep_` newest,
  // and delete intact ones in their place.
  std::error_code read_only;
  for (const auto& path : damaged) fs::rename(path, path.string() + kDamaged, read_only);
  resumed_with_ = std::move(before);
  return chosen;
}

CheckpointFolder::Saved CheckpointFolder::open(const fs::path& checkpoint) {
  if (!fs::is_directory(checkpoint)) {
    throw std::runtime_error("there is no checkpoint " + checkpoint.string());
  }
  Contents before = contents();
  Saved saved{checkpoint};
  try {
    saved.manifest = Manifest::read(checkpoint);
    saved.manifest.verify(checkpoint);
  } catch (const DamagedCheckpoint& damage) {
    throw std::runtime_error(checkpoint.string() + " is not a whole checkpoint: " + damage.what() +
                             "; name another folder checkpoint-N");
  }
  // Setting `resumed_with_` lets this run save beside the checkpoints already in `path_`, and so
  // prune them. Allow that only if `checkpoint` is one of them, and not from another run's folder.
  std::error_code absent;
  if (fs::equivalent(checkpoint / "..", path_, absent)) resumed_with_ = std::move(before);
  return saved;
}

std::multimap<double, CheckpointFolder::Saved> CheckpointFolder::by_loss() const {
  std::multimap<double, Saved> ranked;
  for (const Entry& entry : entries()) {
    const auto manifest = entry.suffix.empty() ? manifest_if_intact(entry.path) : std::nullopt;
    if (manifest && manifest->finite && manifest->loss) {
      ranked.emplace(*manifest->loss, Saved{entry.path, *manifest});
    }
  }
  return ranked;
}

std::optional<fs::path> CheckpointFolder::best() const {
  for (const auto& [loss, saved] : by_loss()) {
    try {
      saved.manifest.verify(saved.path);
      return saved.path;
    } catch (const DamagedCheckpoint& damage) {
      notice(saved.path.string() + " is damaged: " + damage.what());
    }
  }
  return std::nullopt;
}

/// Locks the folder before the first save, and throws if it holds another run's checkpoints. Two
/// runs in one folder would prune each other's work.
void CheckpointFolder::claim() {
  if (lock_) return;
  fs::create_directories(path_);
  Fd lock(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock) throw_errno("cannot open " + path_.string());
  // Any error but EWOULDBLOCK means that the file system has no locks, so go on without one.
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw std::runtime_error("another running job saves to " + path_.string() +
                             "; choose another folder");
  }
  const Contents now = contents();
  if (!resumed_with_ && !now.empty()) {
    throw std::runtime_error(path_.string() + " has the checkpoints of an earlier run; call " +
                             "resume() before save(), or choose another folder");
  }
  if (resumed_with_ && !std::ranges::includes(*resumed_with_, now)) {
    throw std::runtime_error(
        "another job has saved to " + path_.string() + " since this one " +
        "resumed; resume again to go on from its work, or choose another folder");
  }
  lock_ = std::move(lock);
}

std::unique_ptr<PartialCheckpoint> CheckpointFolder::start_next() {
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
  return std::make_unique<PartialCheckpoint>(path_ / (std::string(kPrefix) + digits));
}

void CheckpointFolder::prune() const {
  if (keep_ == 0) return;
  const auto ranked = by_loss();
  const fs::path lowest = ranked.empty() ? fs::path() : ranked.begin()->second.path;
  bool has_finite = false;
  int seen = 0;
  for (const Entry& entry : entries()) {
    if (!entry.suffix.empty()) continue;
    const auto manifest = manifest_if_intact(entry.path);
    // Without its manifest, the folder may be another program's, or the checkpoint with the lowest
    // loss, which must not be deleted.
    if (!manifest) {
      notice(entry.path.string() + " has no readable manifest, so it is kept");
      continue;
    }
    const bool last_finite = manifest->finite && !std::exchange(has_finite, true);
    if (++seen <= keep_ || last_finite || entry.path == lowest) continue;
    // Rename before removing, so that a kill cannot leave half a checkpoint under a valid name.
    const fs::path removed = entry.path.string() + kPartial;
    std::error_code error;
    fs::rename(entry.path, removed, error);
    if (error) notice("cannot remove " + entry.path.string() + ": " + error.message());
    remove_quietly(removed);
  }
}

}  // namespace accel::detail
