#include "profile/trace_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "base/os/fd.hpp"
#include "base/text.hpp"
#include "render/profile_trace.hpp"

namespace accel {
namespace {

Error cannot_write(const std::string& path, const std::string& cause, int exit_code) {
  return Error(fmt::format("cannot write the trace to {}: {}; choose another file with --output",
                           path, cause),
               exit_code);
}

Fd create_draft(const std::string& path) {
  return Fd(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
}

std::filesystem::file_status status_of_name(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::symlink_status(path, ignored);
}

}  // namespace

TraceFile::TraceFile(std::string path, bool replaces)
    : path_(std::move(path)),
      draft_(fmt::format("{}.{}", path_, text::random_token().substr(0, 6))),
      replaces_(replaces) {
  if (const auto status = status_of_name(path_); exists(status)) {
    if (!is_regular_file(status)) throw cannot_write(path_, "it is not a regular file", kExitUsage);
    if (!replaces_) {
      throw Error(fmt::format(
          "{} already exists; choose another file with --output, or add --force to replace it",
          path_));
    }
  }
  if (!create_draft(draft_)) throw cannot_write(path_, errno_text(), kExitUsage);
  unlink(draft_.c_str());
}

std::string TraceFile::write(const analysis::Profile& profile) const {
  const Fd file = create_draft(draft_);
  if (!file) throw cannot_write(path_, errno_text(), kExitFailure);
  const auto require = [this](bool has_succeeded) {
    if (has_succeeded) return;
    const std::string cause = errno_text();
    unlink(draft_.c_str());
    throw cannot_write(path_, cause, kExitFailure);
  };
  render::write_trace(profile,
                      [&](std::string_view part) { require(write_all(file.get(), part)); });
  require(fsync(file.get()) == 0);
  const bool is_taken = !replaces_ && exists(status_of_name(path_));
  if (!is_taken && rename(draft_.c_str(), path_.c_str()) == 0) return path_;
  log::warn("cannot name the trace {}: {}", path_, errno_text(is_taken ? EEXIST : errno));
  return draft_;
}

}  // namespace accel
