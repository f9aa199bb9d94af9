#include "host/host.hpp"

#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <filesystem>

#include "host/resources.hpp"

namespace accel::host {
namespace {

FileKind file_kind(const std::string& path) {
  struct stat file{};
  if (stat(path.c_str(), &file) != 0) return FileKind::missing;
  if (S_ISDIR(file.st_mode)) return FileKind::folder;
  return is_executable(path) ? FileKind::executable : FileKind::plain;
}

}  // namespace

Host probe(Environment environment) {
  utsname system{};
  uname(&system);
  std::error_code ignored;
  return {.name = system.nodename,
          .working_folder = std::filesystem::current_path(ignored),
          .accel = std::filesystem::read_symlink("/proc/self/exe", ignored),
          .environment = std::move(environment),
          .cores = usable_cores(),
          .parents_cores = usable_cores(getppid()),
          .file_kind = file_kind};
}

}  // namespace accel::host
