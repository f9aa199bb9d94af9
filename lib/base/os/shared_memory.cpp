#include "base/os/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/error.hpp"

namespace accel {
namespace {

Fd allocate(std::size_t size, const char* label) {
  // Check `ulimit -f` first, because growing a file past that limit would raise SIGXFSZ.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size) {
    throw_errno("the limit on file sizes (ulimit -f) is under " + std::to_string(size) + " bytes",
                EFBIG);
  }
  Fd file(checked(memfd_create(label, MFD_CLOEXEC), "memfd_create"));
  checked(fchmod(file.get(), S_IRUSR | S_IWUSR), "fchmod");
  checked(TEMP_FAILURE_RETRY(fallocate(file.get(), 0, 0, size)), "fallocate");
  return file;
}

}  // namespace

SharedMemory::SharedMemory(std::size_t size, const char* label)
    : SharedMemory(allocate(size, label)) {}

SharedMemory::SharedMemory(Fd file)
    : file_(std::move(file)), size_(checked(lseek(file_.get(), 0, SEEK_END), "lseek")) {
  void* data =
      mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file_.get(), 0);
  if (data == MAP_FAILED) throw_errno("mmap");
  data_ = static_cast<std::byte*>(data);
}

SharedMemory::~SharedMemory() { munmap(data_, size_); }

}  // namespace accel
