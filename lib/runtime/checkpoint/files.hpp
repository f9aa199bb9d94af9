// Reads and writes files of any size, so that what was written survives a crash.
#pragma once

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/os/fd.hpp"

namespace accel::detail {

/// Tensors are read and written in pieces of this size, which bounds the extra memory needed.
inline constexpr std::int64_t kPieceBytes = 4 << 20;

/// An open file. Its methods throw std::system_error when they fail.
class File {
 public:
  /// Opens a file for reading. Throws for anything but a regular file.
  static File open(const std::filesystem::path& path);
  static File create(const std::filesystem::path& path);

  std::int64_t size() const;
  void read(std::int64_t offset, void* to, std::int64_t count) const;
  std::string read(std::int64_t offset, std::int64_t count) const;
  std::uint32_t crc32() const;

  void append(std::string_view bytes);
  /// Starts to write the appended bytes to disk, and returns without waiting.
  void start_sync() const;
  /// Returns once the bytes are on disk.
  void sync() const;

 private:
  File(std::filesystem::path path, int flags);
  [[noreturn]] void fail(const char* verb, int error = errno) const;

  std::filesystem::path path_;
  Fd fd_;
};

std::uint32_t crc32_of(std::string_view bytes, std::uint32_t so_far = 0);

/// Renames a file or folder, and returns once the new name is on disk.
void rename_durably(const std::filesystem::path& from, const std::filesystem::path& to);
void sync_folder(const std::filesystem::path& folder);

}  // namespace accel::detail
