#include "presence.hpp"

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

void Presence::Unmap::operator()(void* page) const { ::munmap(page, 1); }

Presence::Presence(const SharedMemory& segment, int rank) : segment_(segment) {
  // A lock belongs to an open file, and all ranks were handed the same one: open it afresh.
  const std::string path = "/proc/self/fd/" + std::to_string(segment.descriptor());
  const Fd file(checked(::open(path.c_str(), O_RDWR | O_CLOEXEC), "open /proc/self/fd"));
  struct flock lock = byte_of(rank);
  checked(::fcntl(file.get(), F_OFD_SETLK, &lock), "fcntl");

  // A mapping keeps the file open too, and unlike a descriptor it can be withheld from children.
  void* page = ::mmap(nullptr, 1, PROT_NONE, MAP_SHARED, file.get(), 0);
  if (page == MAP_FAILED) throw_errno("mmap");
  hold_.reset(page);
  checked(::madvise(page, 1, MADV_DONTFORK), "madvise");
}

bool Presence::sees(int peer) const {
  struct flock lock = byte_of(peer);
  checked(::fcntl(segment_.descriptor(), F_OFD_GETLK, &lock), "fcntl");
  return lock.l_type != F_UNLCK;
}

}  // namespace accel::shm
