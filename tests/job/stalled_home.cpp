// A library for LD_PRELOAD that makes the home directory stall, as a dead file server does.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int mkdir(const char* path, mode_t mode) noexcept {
  while (std::strstr(path, "/accel/jobs")) pause();
  return mkdirat(AT_FDCWD, path, mode);
}
