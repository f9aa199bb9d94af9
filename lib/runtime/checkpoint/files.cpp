#include "checkpoint/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include <zlib.h>

#include "base/os/error.hpp"
#include "process/heartbeat.hpp"

namespace accel::detail {

namespace fs = std::filesystem;

File::File(fs::path path, int flags)
    : path_(std::move(path)), fd_(::open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (!fd_) fail(flags & O_CREAT ? "write" : "read");
}

File File::open(const fs::path& path) {
  // Without O_NONBLOCK, opening a FIFO would block until it has a writer.
  File file(path, O_RDONLY | O_NONBLOCK);
  struct stat status{};
  if (fstat(file.fd_.get(), &status) != 0) file.fail("read");
  if (!S_ISREG(status.st_mode)) throw_errno(path.string() + " is not a regular file", EINVAL);
  return file;
}

File File::create(const fs::path& path) { return {path, O_RDWR | O_CREAT | O_TRUNC}; }

void File::fail(const char* verb, int error) const {
  throw_errno(std::string("cannot ") + verb + " " + path_.string(), error);
}

std::int64_t File::size() const {
  struct stat status{};
  if (fstat(fd_.get(), &status) != 0) fail("read");
  return status.st_size;
}

void File::read(std::int64_t offset, void* to, std::int64_t count) const {
  for (std::int64_t done = 0; done < count;) {
    const auto got = TEMP_FAILURE_RETRY(
        pread(fd_.get(), static_cast<char*>(to) + done, count - done, offset + done));
    if (got <= 0) fail("read", got == 0 ? EIO : errno);
    done += got;
  }
}

std::string File::read(std::int64_t offset, std::int64_t count) const {
  std::string bytes(count, '\0');
  read(offset, bytes.data(), count);
  return bytes;
}

std::uint32_t File::crc32() const {
  constexpr std::int64_t kCachedBytes = 256 << 10;
  const std::int64_t total = size();
  std::string buffer(std::min(total, kCachedBytes), '\0');
  std::uint32_t sum = 0;
  for (std::int64_t offset = 0; offset < total; offset += kCachedBytes) {
    buffer.resize(std::min(total - offset, kCachedBytes));
    read(offset, buffer.data(), std::ssize(buffer));
    sum = crc32_of(buffer, sum);
    post_progress();
  }
  return sum;
}

void File::append(std::string_view bytes) {
  if (!write_all(fd_.get(), bytes)) fail("write");
}

void File::start_sync() const { sync_file_range(fd_.get(), 0, 0, SYNC_FILE_RANGE_WRITE); }

void File::sync() const {
  if (fsync(fd_.get()) != 0) fail("write");
}

std::uint32_t crc32_of(std::string_view bytes, std::uint32_t so_far) {
  return crc32_z(so_far, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

void rename_durably(const fs::path& from, const fs::path& to) {
  fs::rename(from, to);
  sync_folder(fs::absolute(to).parent_path());
}

void sync_folder(const fs::path& folder) {
  const Fd handle(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // EINVAL means that the file system cannot sync a folder, which is not an error here.
  if (!handle || (fsync(handle.get()) != 0 && errno != EINVAL)) {
    throw_errno("cannot sync " + folder.string());
  }
}

}  // namespace accel::detail
