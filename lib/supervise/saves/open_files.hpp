// The files and sockets that another process holds open, as /proc shows them.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace accel::supervise {

/// What a file that is open for writing is probably for.
enum class FileUse {
  checkpoint,  ///< Named like a checkpoint. It counts as a save for as long as it is open.
  binary,      ///< An archive, an array or the like, which is of no use until it is complete.
  log,         ///< A log, a lock or shared memory, which stays open for the whole job.
  records,     ///< Lines or rows, such as metrics, which a running job adds to at every step.
  unknown,
};

/// Guesses a file's use from its name. `streamed` is true if the file is open for appending, or is
/// a standard stream.
FileUse use_of(std::string_view path, bool streamed);

struct WrittenFile {
  std::string path;
  FileUse use = FileUse::unknown;
  std::uint64_t position = 0;
  double unchanged_for = 0;  ///< Seconds since the file was last modified.
};

struct OpenFiles {
  std::vector<WrittenFile> written;  ///< The regular files that are open for writing.
  std::vector<ino_t> sockets;
};

/// Returns nothing for a process that has exited or belongs to another user. Only cached file
/// attributes are read, because a network file server may hang.
OpenFiles open_files_of(pid_t pid);

}  // namespace accel::supervise
