#include "supervise/logs.hpp"

#include <fcntl.h>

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

/// Passes on, behind `prefix`, the lines that hold any of `words`.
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

std::shared_ptr<Fd> open_for_appending(const std::string& path) {
  return std::make_shared<Fd>(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
}

/// A link is a convenience, so a failure is ignored. What is not a link is the user's, and stays.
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

/// Empty, with errno set, if it cannot be made.
std::string make_unique_folder(const std::string& stem) {
  std::string path = stem + "XXXXXX";
  return mkdtemp(path.data()) ? path : "";
}

}  // namespace

std::string temporary_folder(const Environment& environment) {
  return lookup(environment, "TMPDIR").value_or("/tmp");
}

Logs::Logs(const config::OutputOptions& output, const std::string& job_id, bool wanted,
           const Environment& environment)
    : output_(output) {
  if (!wanted) return;
  const bool chosen = !output_.log_dir.empty();
  const std::string parent = chosen ? output_.log_dir : temporary_folder(environment);
  const std::string name = chosen ? text::replace_all(job_id, "/", "_") : "accel-logs";
  std::error_code error;
  std::filesystem::create_directories(parent, error);
  if (!error) folder_ = make_unique_folder(fmt::format("{}/{}_", parent, name));
  if (!folder_.empty()) {
    // A warning that this file cannot be written would go to this file.
    trace_.emplace(log::file, [file = open_for_appending(folder_ + "/accel.log")](auto bytes) {
      write_all(file->get(), bytes);
    });
    if (!chosen) log::info("logs are kept in " + folder_ + "; --log_dir chooses the place");
    return;
  }

  const int cause = error ? error.value() : errno;
  const std::string message = fmt::format("cannot keep logs in {}: {}", parent, errno_text(cause));
  if (cause != ENOSPC && cause != EDQUOT) throw Error(message + "; choose another --log_dir");
  log::warn(message + "; the job goes on without them");
}

Logs::Sink Logs::open(int attempt, const plan::RankPlan& rank, bool is_stderr) {
  if (folder_.empty()) return nullptr;
  const char* stream = is_stderr ? "stderr" : "stdout";
  const std::string attempt_folder = fmt::format("{}/attempt_{}", folder_, attempt);
  Sink whole;
  if ((is_stderr ? rank.err : rank.out).log) {
    whole = open_file(fmt::format("{}/{}/{}.log", attempt_folder, rank.local_rank, stream));
    replace_link(fmt::format("{}/ranks/{}", folder_, rank.rank),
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

void Logs::mark_as_latest() const {
  if (folder_.empty() || output_.log_dir.empty()) return;
  replace_link(output_.log_dir + "/latest", std::filesystem::path(folder_).filename());
}

void Logs::keep(const std::string& name, std::string_view content) {
  if (!folder_.empty()) replace(folder_ + "/" + name, content);
}

void Logs::replace(const std::string& path, std::string_view content) {
  const std::string draft = path + ".new";
  std::error_code ignored;
  std::filesystem::remove(draft, ignored);
  open_file(draft)(content);
  if (std::filesystem::file_size(draft, ignored) == content.size())
    std::filesystem::rename(draft, path, ignored);
  std::filesystem::remove(draft, ignored);
}

Logs::Sink Logs::open_file(const std::string& path) {
  const auto complain = [this, path] {
    if (std::exchange(warned_, true)) return;
    log::warn(fmt::format("cannot write {}: {}; the job goes on, with gaps in its logs", path,
                          errno_text()));
  };
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
  const auto file = open_for_appending(path);
  if (!*file) complain();
  return [file, complain](std::string_view bytes) {
    if (*file && !write_all(file->get(), bytes)) complain();
  };
}

}  // namespace accel::supervise
