// Finds, reads, locks and replaces config files on disk.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/os/fd.hpp"
#include "base/os/process.hpp"
#include "config/config.hpp"
#include "config/yaml/document.hpp"

namespace accel::config {

/// Returns the config file to read: `--config_file`, else $ACCEL_CONFIG_FILE, else accel's default
/// file, else accelerate's default file. A file that the user names is returned even if it does not
/// exist.
std::optional<std::string> file_to_read(const Config& flags, const Environment& environment);

/// Returns the config file to write. The choice is as for `file_to_read`, but is never accelerate's
/// default file, and the file need not exist.
std::string file_to_write(const Config& flags, const Environment& environment);

/// False only if `path` is certain not to exist. A file that cannot be examined, for example for
/// lack of permission, must not be mistaken for a missing file.
bool exists(const std::string& path);

/// Reads and parses a config file. If the file cannot be read, the document's errors say why.
Document open_document(const std::string& path);

/// Replaces the file at `path` completely or not at all, following symbolic links. A new file, and
/// a file that holds a secret, get mode 0600. Any other file keeps its permissions.
void write_atomically(const std::string& path, std::string_view bytes);

/// Returns a lock that keeps other accel processes from editing the file until it is closed. The
/// lock is taken on the file's folder, because saving replaces the file itself. Returns an empty Fd
/// if the folder is missing or its file system has no locks.
Fd lock_for_editing(const std::string& path, bool make_folder);

}  // namespace accel::config
