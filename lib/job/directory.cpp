#include "job/directory.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ranges>

#include <fmt/format.h>

namespace accel::job {
namespace {

namespace fs = std::filesystem;

/// Like `mkdir -p`, but only the user may enter the directories that it makes.
bool make_private_directories(const fs::path& path) {
  if (mkdir(path.c_str(), 0700) == 0 || errno == EEXIST) return true;
  return errno == ENOENT && path.has_relative_path() &&
         make_private_directories(path.parent_path()) &&
         (mkdir(path.c_str(), 0700) == 0 || errno == EEXIST);
}

/// Returns the paths in `directory`; an empty list if it cannot be listed.
std::vector<fs::path> entries_of(const fs::path& directory) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  return entries;
}

/// Counts the entries that are not hidden. Every launch calls this, so for speed it uses readdir
/// and builds no paths, unlike `entries_of`.
std::size_t count_entries(const fs::path& directory) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(directory.c_str()), closedir);
  std::size_t count = 0;
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr)
    count += entry->d_name[0] != '.';
  return count;
}

}  // namespace

std::optional<Directory> Directory::of(const Environment& environment) {
  const fs::path state = lookup(environment, "XDG_STATE_HOME").value_or("");
  const fs::path home = lookup(environment, "HOME").value_or("");
  if (state.is_absolute()) return Directory(state / "accel/jobs");
  if (home.is_absolute()) return Directory(home / ".local/state/accel/jobs");
  return std::nullopt;
}

Fd Directory::create(const std::string& id, const std::string& file) const {
  if (!make_private_directories(path_ / id)) return {};
  Fd events(open((path_ / id / file).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (events) flock(events.get(), LOCK_EX);
  return events;
}

bool Directory::move(const std::string& file, const std::string& from_id,
                     const std::string& to_id) const {
  const bool moved = make_private_directories(path_ / to_id) &&
                     rename((path_ / from_id / file).c_str(), (path_ / to_id / file).c_str()) == 0;
  if (moved) rmdir((path_ / from_id).c_str());
  return moved;
}

text::Strings Directory::newest_first() const {
  std::vector<std::pair<fs::file_time_type, std::string>> jobs;
  for (const fs::path& job : entries_of(path_)) {
    std::error_code ignored;
    if (is_id(job.filename().string()))
      jobs.emplace_back(fs::last_write_time(job, ignored), job.filename());
  }
  std::ranges::sort(jobs, std::greater());
  const auto ids = jobs | std::views::values;
  return {ids.begin(), ids.end()};
}

void Directory::prune(std::size_t kept) const {
  // Return early unless the count is a tenth over the limit. Counting is cheap, while reading every
  // record's age takes far longer and so should be rare.
  if (count_entries(path_) <= kept + kept / 10) return;
  for (const std::string& id : newest_first() | std::views::drop(kept)) {
    std::error_code ignored;
    if (!is_running(id)) fs::remove_all(path_ / id, ignored);
  }
}

bool Directory::is_running(const std::string& id) const {
  return std::ranges::any_of(entries_of(path_ / id), [](const fs::path& file) {
    const Fd events(open(file.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    return events && flock(events.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  });
}

std::optional<Record> Directory::read(const std::string& id) const {
  constexpr std::size_t kLargestFile = 64 << 20;
  std::error_code ignored;
  if (!is_id(id) || !fs::is_directory(path_ / id, ignored)) return std::nullopt;
  std::vector<Record> records;
  std::string fault =
      "its launcher was killed as it started, the disk was full, or the record was damaged later";
  for (const fs::path& file : entries_of(path_ / id)) {
    if (file.extension() != ".jsonl" || !fs::is_regular_file(file, ignored)) continue;
    const auto events = read_file(file, kLargestFile);
    if (!events) fault = errno_text();
    if (auto record = parse_record(events.value_or(""))) records.push_back(std::move(*record));
  }
  if (records.empty()) {
    throw Error(fmt::format("the record of job {} in {} does not say what ran: {}", id,
                            (path_ / id).string(), fault),
                kExitFailure);
  }
  Record record = merge(std::move(records));
  record.id = id;
  return record;
}

}  // namespace accel::job
