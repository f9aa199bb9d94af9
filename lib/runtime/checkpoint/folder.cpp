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
/// Being written or being removed; whatever has this suffix may be deleted.
constexpr const char* kPartial = ".partial";
constexpr const char* kDamaged = ".damaged";

std::optional<Manifest> manifest_if_whole(const fs::path& checkpoint) {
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

Draft::Draft(fs::path path) : path_(std::move(path)), partial_(path_.string() + kPartial) {
  fs::create_directory(partial_);
}

Draft::~Draft() { remove_quietly(partial_); }

File& Draft::add_file(const std::string& name) {
  return files_.emplace(name, File::create(partial_ / name)).first->second;
}

void Draft::complete(Manifest manifest) {
  // The disk works while the sums are made.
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
    // Others' folders, such as the checkpoint-500 of transformers, are not ours to prune.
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
    found.emplace(entry.number, manifest_if_whole(entry.path).value_or(Manifest()).crc32);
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
    } catch (const Damage& damage) {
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
  // Under their old names they would count among those to keep, and push out whole ones.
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
  } catch (const Damage& damage) {
    throw std::runtime_error(checkpoint.string() + " is not a whole checkpoint: " + damage.what() +
                             "; name another folder checkpoint-N");
  }
  // Starting from another run's checkpoint gives no right to what this folder holds.
  std::error_code absent;
  if (fs::equivalent(checkpoint / "..", path_, absent)) resumed_with_ = std::move(before);
  return saved;
}

std::multimap<double, CheckpointFolder::Saved> CheckpointFolder::by_loss() const {
  std::multimap<double, Saved> ranked;
  for (const Entry& entry : entries()) {
    const auto manifest = entry.suffix.empty() ? manifest_if_whole(entry.path) : std::nullopt;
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
    } catch (const Damage& damage) {
      notice(saved.path.string() + " is damaged: " + damage.what());
    }
  }
  return std::nullopt;
}

/// Two runs in one folder would prune each other's work.
void CheckpointFolder::claim() {
  if (lock_) return;
  fs::create_directories(path_);
  Fd lock(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock) throw_errno("cannot open " + path_.string());
  // Any other failure means a file system without locks.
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

std::unique_ptr<Draft> CheckpointFolder::start_next() {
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
  return std::make_unique<Draft>(path_ / (std::string(kPrefix) + digits));
}

void CheckpointFolder::prune() const {
  if (keep_ == 0) return;
  const auto ranked = by_loss();
  const fs::path lowest = ranked.empty() ? fs::path() : ranked.begin()->second.path;
  bool has_finite = false;
  int seen = 0;
  for (const Entry& entry : entries()) {
    if (!entry.suffix.empty()) continue;
    const auto manifest = manifest_if_whole(entry.path);
    if (!manifest) {  // It may be another program's, or the best.
      notice(entry.path.string() + " has no readable manifest, so it is kept");
      continue;
    }
    const bool last_finite = manifest->finite && !std::exchange(has_finite, true);
    if (++seen <= keep_ || last_finite || entry.path == lowest) continue;
    // The name goes first, so that a kill cannot leave half a checkpoint under it.
    const fs::path doomed = entry.path.string() + kPartial;
    std::error_code error;
    fs::rename(entry.path, doomed, error);
    if (error) notice("cannot remove " + entry.path.string() + ": " + error.message());
    remove_quietly(doomed);
  }
}

}  // namespace accel::detail
