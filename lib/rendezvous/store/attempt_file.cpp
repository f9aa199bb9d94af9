#include "rendezvous/store/attempt_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <utility>

#include <fmt/format.h>

#include "rendezvous/program.hpp"

namespace accel::rendezvous {

AttemptFile::AttemptFile(const text::Strings& job)
    : path_(fmt::format("/var/tmp/accel-attempt-{}-{}", geteuid(), digest(job))) {}

std::optional<AttemptFile::Entry> AttemptFile::read() const {
  struct stat status{};
  if (lstat(path_.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid())
    return std::nullopt;
  const auto started = from_store_as<RoundStarted>(read_file(path_).value_or(""));
  if (!started) return std::nullopt;
  // Both times are in whole seconds. Subtracting 1 makes sure that the age is never too high.
  return Entry{started->round,
               std::max(0.0, std::difftime(std::time(nullptr), status.st_mtime) - 1)};
}

void AttemptFile::update(const std::optional<Round>& round) {
  const std::string id = round ? round->id : "";
  if (std::exchange(round_, id) != id) {
    file_.close();
    unlink(path_.c_str());
    if (round) file_ = Fd(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (file_) write_all(file_.get(), to_store({RoundStarted{*round}}));
  }
  if (file_) futimens(file_.get(), nullptr);
}

}  // namespace accel::rendezvous
