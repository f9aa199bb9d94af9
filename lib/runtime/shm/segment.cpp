#include "segment.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <stdexcept>
#include <string>

namespace accel::shm {
namespace {

Descriptor allocate(std::size_t size) {
  // Growing a file past this limit would raise SIGXFSZ.
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size) {
    throw std::runtime_error("the limit on file sizes (ulimit -f) is under " +
                             std::to_string(size) + " bytes");
  }
  Descriptor memory(checked(::memfd_create("accel-shm", MFD_CLOEXEC), "memfd_create"));
  checked(::fchmod(memory.get(), S_IRUSR | S_IWUSR), "fchmod");
  checked(TEMP_FAILURE_RETRY(::fallocate(memory.get(), 0, 0, size)), "fallocate");
  return memory;
}

std::byte* map(const Descriptor& memory, std::size_t size) {
  struct stat status{};
  checked(::fstat(memory.get(), &status), "fstat");
  if (static_cast<std::size_t>(status.st_size) != size) {
    throw std::runtime_error("the ranks run different versions of accel");
  }
  void* data =
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, memory.get(), 0);
  if (data == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  return static_cast<std::byte*>(data);
}

struct flock byte_of(int rank) {
  struct flock lock{};
  lock.l_type = F_WRLCK;
  lock.l_whence = SEEK_SET;
  lock.l_start = rank;
  lock.l_len = 1;
  return lock;
}

}  // namespace

Segment::Segment(std::size_t size) : Segment(allocate(size), size) {}

Segment::Segment(Descriptor memory, std::size_t size)
    : memory_(std::move(memory)), data_(map(memory_, size)), size_(size) {}

Segment::~Segment() { ::munmap(data_, size_); }

Presence::Presence(const Segment& segment, int rank) {
  // A lock belongs to an open file, and all ranks were handed the same one: open it afresh.
  const std::string path = "/proc/self/fd/" + std::to_string(segment.descriptor());
  lock_ = Descriptor(checked(::open(path.c_str(), O_RDWR | O_CLOEXEC), "open /proc/self/fd"));
  struct flock lock = byte_of(rank);
  checked(::fcntl(lock_.get(), F_OFD_SETLK, &lock), "fcntl");
}

bool Presence::sees(int peer) const {
  struct flock lock = byte_of(peer);
  checked(::fcntl(lock_.get(), F_OFD_GETLK, &lock), "fcntl");
  return lock.l_type != F_UNLCK;
}

}  // namespace accel::shm
