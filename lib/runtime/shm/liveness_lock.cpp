#include "liveness_lock.hpp"

#include <fcntl.h>
#include <sys/mman.h>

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

void LivenessLock::Unmap::operator()(void* page) const { ::munmap(page, 1); }

LivenessLock::LivenessLock(const SharedMemory& segment, int rank) : segment_(segment) {
  // An OFD lock belongs to an open file description, and all ranks received the same one. Open the
  // segment again to get a description for this rank alone.
  const std::string path = "/proc/self/fd/" + std::to_string(segment.descriptor());
  const Fd file(checked(::open(path.c_str(), O_RDWR | O_CLOEXEC), "open /proc/self/fd"));
  struct flock lock = byte_of(rank);
  checked(::fcntl(file.get(), F_OFD_SETLK, &lock), "fcntl");

  // Keep the file open, and so locked, with a mapping instead of a descriptor. Unlike a descriptor,
  // a mapping can be withheld from forked children.
  void* page = ::mmap(nullptr, 1, PROT_NONE, MAP_SHARED, file.get(), 0);
  if (page == MAP_FAILED) throw_errno("mmap");
  hold_.reset(page);
  checked(::madvise(page, 1, MADV_DONTFORK), "madvise");
}

bool LivenessLock::is_alive(int peer) const {
  struct flock lock = byte_of(peer);
  checked(::fcntl(segment_.descriptor(), F_OFD_GETLK, &lock), "fcntl");
  return lock.l_type != F_UNLCK;
}

}  // namespace accel::shm
