#include "supervise/saves/open_files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <optional>

#include <fmt/format.h>

#include "base/os/fd.hpp"
#include "base/process_tree.hpp"
#include "base/text.hpp"

namespace accel::supervise {
namespace {

using Words = std::initializer_list<std::string_view>;

std::optional<WrittenFile> written_file(pid_t pid, int fd, const std::string& path) {
  // An fdinfo file begins with "pos: DECIMAL" and "flags: OCTAL".
  const text::Strings info =
      text::split(read_file(fmt::format("/proc/{}/fdinfo/{}", pid, fd)).value_or(""), " \t\n");
  if (info.size() < 4) return std::nullopt;
  const auto flags = std::strtoul(info[3].c_str(), nullptr, 8);
  if ((flags & O_ACCMODE) == O_RDONLY) return std::nullopt;

  struct statx file{};
  const std::string link = fmt::format("/proc/{}/fd/{}", pid, fd);
  if (statx(AT_FDCWD, link.c_str(), AT_STATX_DONT_SYNC, STATX_TYPE | STATX_MTIME, &file) != 0 ||
      !S_ISREG(file.stx_mode))
    return std::nullopt;
  const std::chrono::duration<double> time = std::chrono::system_clock::now().time_since_epoch();
  const double modified = static_cast<double>(file.stx_mtime.tv_sec) + file.stx_mtime.tv_nsec / 1e9;
  return WrittenFile{.path = path,
                     .use = use_of(path, (flags & O_APPEND) != 0 || fd <= STDERR_FILENO),
                     .position = static_cast<std::uint64_t>(text::to_integer(info[1]).value_or(0)),
                     .unchanged_for = std::abs(time.count() - modified)};
}

}  // namespace

FileUse use_of(std::string_view path, bool streamed) {
  const std::string name = text::lower(path.substr(path.rfind('/') + 1));
  const text::Strings words = text::split(name, "._- 0123456789");
  const auto has_word = [&](Words wanted) {
    return std::ranges::find_first_of(words, wanted) != words.end();
  };
  const auto ends_in = [&](Words wanted) {
    return !words.empty() && std::ranges::count(wanted, words.back()) > 0;
  };
  const Words checkpoints{"ckpt", "checkpoint", "pt", "pth", "safetensors", "distcp"};
  if (ends_in(checkpoints)) return FileUse::checkpoint;
  if (has_word({"log", "logs", "lock", "tfevents", "wandb"})) return FileUse::log;
  if (has_word(checkpoints)) return FileUse::checkpoint;
  if (path.starts_with("/dev/") || path.starts_with("/proc/") || path.starts_with("/sys/"))
    return FileUse::log;
  if (ends_in({"bin", "pkl", "npy", "npz", "gguf", "onnx", "tar", "tgz", "gz", "zip", "zst", "xz"}))
    return FileUse::binary;
  const bool holds_records = ends_in({"txt", "out", "err", "csv", "tsv", "jsonl", "ndjson"}) ||
                             has_word({"metrics", "db", "sqlite"});
  return streamed || holds_records ? FileUse::records : FileUse::unknown;
}

OpenFiles open_files_of(pid_t pid) {
  constexpr std::string_view kSocket = "socket:[";
  OpenFiles found;
  for (const int fd : descriptors_of(pid)) {
    std::error_code closed;
    const std::string target =
        std::filesystem::read_symlink(fmt::format("/proc/{}/fd/{}", pid, fd), closed);
    if (target.starts_with(kSocket)) {
      found.sockets.push_back(std::strtoull(target.c_str() + kSocket.size(), nullptr, 10));
    } else if (target.starts_with('/') && !target.ends_with(" (deleted)")) {
      if (auto file = written_file(pid, fd, target)) found.written.push_back(std::move(*file));
    }
  }
  return found;
}

}  // namespace accel::supervise
