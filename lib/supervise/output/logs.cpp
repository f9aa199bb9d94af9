#include "supervise/output/logs.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <utility>

#include <fmt/format.h>

#include "base/os/error.hpp"
#include "base/os/fd.hpp"

namespace accel::supervise {
namespace {

/// Returns a sink that passes each line that contains any of `words` to `sink`, with `prefix`
/// added.
Logs::Sink filtered(Logs::Sink sink, const text::Strings& words, const std::string& prefix) {
  return [sink = std::move(sink), &words, prefix,
          line = std::string()](std::string_view bytes) mutable {
    constexpr std::size_t kLongestLine = 1 << 20;
    while (!bytes.empty()) {
      const std::size_t size = std::min(bytes.find('\n'), bytes.size() - 1) + 1;
      if (line.size() < kLongestLine) line += bytes.substr(0, size);
      if (bytes[size - 1] == '\n') {
        const auto in_line = [&](const std::string& word) { return text::contains(line, word); };
        if (std::ranges::any_of(words, in_line)) sink(prefix + line);
        line.clear();
      }
      bytes.remove_prefix(size);
    }
  };
}

/// Creates the file and its folders if needed. If the path is a FIFO without a reader, the call
/// fails instead of blocking.
Fd open_for_appending(const std::filesystem::path& path, mode_t mode = 0600) {
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  return Fd(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, mode));
}

std::string cannot_write(const std::string& path) {
  return fmt::format("cannot write {}: {}", path, errno_text());
}

/// A file that is opened, written and closed on the queue's thread. Even closing a file can block
/// on a network file system.
struct QueuedFile {
  QueuedFile(FileQueue& owner, const std::string& name) : queue(owner), path(name) {
    queue.post(
        [file = fd, name] { return (*file = open_for_appending(name)) ? "" : cannot_write(name); },
        name.size());
  }
  QueuedFile(const QueuedFile&) = delete;
  QueuedFile& operator=(const QueuedFile&) = delete;
  ~QueuedFile() {
    queue.post([file = std::move(fd)] { return file->close(), ""; });
  }

  void append(std::string_view bytes) {
    queue.post(
        [file = fd, name = path, copy = std::string(bytes)] {
          return !*file || write_all(file->get(), copy) ? "" : cannot_write(name);
        },
        bytes.size());
  }

  FileQueue queue;
  std::string path;
  std::shared_ptr<Fd> fd = std::make_shared<Fd>();
};

/// Creates or replaces a symbolic link. Errors are ignored, since the link is only a convenience. A
/// file or folder of that name belongs to the user, and is left alone.
void replace_link(const std::filesystem::path& link, const std::filesystem::path& target) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::file_status present = fs::symlink_status(link, error);
  if (fs::exists(present) && !fs::is_symlink(present)) return;
  const fs::path draft = link.parent_path() / ("." + text::random_token());
  fs::create_directory(link.parent_path(), error);
  fs::create_symlink(target, draft, error);
  fs::rename(draft, link, error);
}

/// Makes a job's id, which may be any text, safe as a folder name. Control characters are escaped
/// too, because shells and other programs print folder names.
std::string as_folder_name(const std::string& run_id) {
  return text::replace_all(text::replace_all(text::escaped(run_id), "/", "_"), "\\", "_");
}

/// Returns the new folder's path, or an empty string with errno set.
std::string make_unique_folder(const std::string& stem) {
  std::string path = stem + "XXXXXX";
  return mkdtemp(path.data()) ? path : "";
}

}  // namespace

std::string temporary_folder(const Environment& environment) {
  return lookup(environment, "TMPDIR").value_or("/tmp");
}

std::string replace_file(const std::string& path, std::string_view content) {
  const std::string draft = path + ".new";
  unlink(draft.c_str());
  // Users may open a run's folder to a metrics collector, so others may read the metrics file. All
  // other files stay private, because they may hold secrets.
  const Fd file = open_for_appending(draft, path.ends_with(".prom") ? 0666 : 0600);
  if (file && write_all(file.get(), content) && rename(draft.c_str(), path.c_str()) == 0) return "";
  std::string fault = cannot_write(path);
  unlink(draft.c_str());
  return fault;
}

Logs::Logs(const config::OutputOptions& output, const std::string& run_id, bool wanted,
           const Environment& environment)
    : output_(output) {
  if (!wanted) return;
  const bool chosen = !output_.log_dir.empty();
  const std::string parent = chosen ? output_.log_dir : temporary_folder(environment);
  const std::string name = chosen ? as_folder_name(run_id) : "accel-logs";
  std::error_code error;
  std::filesystem::create_directories(parent, error);
  if (!error) folder_ = make_unique_folder(fmt::format("{}/{}_", parent, name));
  if (!folder_.empty()) {
    // Writing to accel.log must not warn of errors, since the warning would be written to
    // accel.log.
    trace_.emplace(log::file, open_file(folder_ + "/accel.log", /*warns=*/false));
    if (!chosen)
      log::info("logs are kept in " + folder_ + "; pass --log_dir to choose another directory");
    return;
  }

  const int cause = error ? error.value() : errno;
  const std::string message = fmt::format("cannot keep logs in {}: {}", parent, errno_text(cause));
  if (cause != ENOSPC && cause != EDQUOT) throw Error(message + "; choose another --log_dir");
  log::warn(message + "; the job goes on without them");
}

void Logs::start_writing() {
  if (!folder_.empty()) queue_.start();
}

bool Logs::is_settled() {
  const bool settled = queue_.is_settled();
  warn_of_fault(/*at_end=*/true);
  return settled;
}

bool Logs::flush() const { return queue_.flush(1); }

Logs::Sink Logs::open(int attempt, const plan::RankPlan& rank, bool is_stderr) {
  if (folder_.empty()) return nullptr;
  const char* stream = is_stderr ? "stderr" : "stdout";
  const std::string attempt_folder = fmt::format("{}/attempt_{}", folder_, attempt);
  Sink whole;
  if ((is_stderr ? rank.err : rank.out).log) {
    whole = open_file(fmt::format("{}/{}/{}.log", attempt_folder, rank.local_rank, stream));
    link(fmt::format("{}/ranks/{}", folder_, rank.rank),
         fmt::format("../attempt_{}/{}", attempt, rank.local_rank));
  }
  const text::Strings& words = is_stderr ? output_.stderr_filters : output_.stdout_filters;
  if (words.empty()) return whole;
  const Sink matches = filtered(
      open_file(fmt::format("{}/filtered_{}.log", attempt_folder, stream)), words, rank.prefix);
  return [whole, matches](std::string_view bytes) {
    if (whole) whole(bytes);
    matches(bytes);
  };
}

void Logs::mark_as_latest() {
  if (folder_.empty() || output_.log_dir.empty()) return;
  link(output_.log_dir + "/latest", std::filesystem::path(folder_).filename());
}

void Logs::keep(const std::string& name, std::string_view content) {
  if (folder_.empty()) return;
  queue_.post([path = folder_ + "/" + name,
               copy = std::string(content)] { return replace_file(path, copy); },
              content.size());
  warn_of_fault();
}

void Logs::link(const std::string& path, const std::string& target) {
  queue_.post([=] { return replace_link(path, target), ""; }, path.size());
}

Logs::Sink Logs::open_file(const std::string& path, bool warns) {
  return [this, warns, file = std::make_shared<QueuedFile>(queue_, path)](std::string_view bytes) {
    file->append(bytes);
    if (warns) warn_of_fault();
  };
}

void Logs::warn_of_fault(bool at_end) {
  if (const std::string fault = queue_.take_fault(at_end); !fault.empty())
    log::warn(fault + "; the job goes on, with gaps in its logs");
}

}  // namespace accel::supervise
