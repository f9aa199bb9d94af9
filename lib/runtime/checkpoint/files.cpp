#include "checkpoint/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "process/system.hpp"

namespace accel::detail {

namespace fs = std::filesystem;

std::string read_file(const fs::path& path) {
  const auto fail = [&] { throw_errno("cannot read " + path.string()); };
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) fail();
  std::string bytes(status.st_size, '\0');
  for (std::size_t done = 0; done < bytes.size();) {
    const auto count = read(file.get(), &bytes[done], bytes.size() - done);
    if (count < 0 && errno != EINTR) fail();
    if (count == 0) bytes.resize(done);
    if (count > 0) done += count;
  }
  return bytes;
}

void write_file(const fs::path& path, std::string_view bytes) {
  const auto fail = [&] { throw_errno("cannot write " + path.string()); };
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file) fail();
  while (!bytes.empty()) {
    const auto count = write(file.get(), bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail();
    if (count > 0) bytes.remove_prefix(count);
  }
  if (fsync(file.get()) != 0) fail();
}

void rename_durably(const fs::path& from, const fs::path& to) {
  fs::rename(from, to);
  sync_folder(fs::absolute(to).parent_path());
}

void sync_folder(const fs::path& folder) {
  const Fd handle(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // Some file systems cannot sync a folder.
  if (!handle || (fsync(handle.get()) != 0 && errno != EINVAL)) {
    throw_errno("cannot sync " + folder.string());
  }
}

}  // namespace accel::detail
