#include "presence.hpp"

#include <fcntl.h>

#include <string>

namespace accel::shm {
namespace {

struct flock byte_of(int rank) {
  struct flock lock{};
  lock.l_type = F_WRLCK;
  lock.l_whence = SEEK_SET;
  lock.l_start = rank;
  lock.l_len = 1;
  return lock;
}

}  // namespace

Presence::Presence(const SharedMemory& segment, int rank) {
  // A lock belongs to an open file, and all ranks were handed the same one: open it afresh.
  const std::string path = "/proc/self/fd/" + std::to_string(segment.descriptor());
  lock_ = Fd(checked(::open(path.c_str(), O_RDWR | O_CLOEXEC), "open /proc/self/fd"));
  struct flock lock = byte_of(rank);
  checked(::fcntl(lock_.get(), F_OFD_SETLK, &lock), "fcntl");
}

bool Presence::sees(int peer) const {
  struct flock lock = byte_of(peer);
  checked(::fcntl(lock_.get(), F_OFD_GETLK, &lock), "fcntl");
  return lock.l_type != F_UNLCK;
}

}  // namespace accel::shm
