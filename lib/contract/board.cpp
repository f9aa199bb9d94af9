#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <system_error>
#include <utility>

#include <accel/board.hpp>

namespace accel::contract {
namespace {

// Workers outlive launcher releases, so a change of layout takes a new magic number.
constexpr std::uint64_t kMagic = 0x6163'6365'6c00'0001;
constexpr std::size_t kCacheLine = 64;
constexpr auto kRelaxed = std::memory_order_relaxed;

void* map(int fd, std::size_t size) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  return memory == MAP_FAILED ? nullptr : memory;
}

}  // namespace

struct alignas(kCacheLine) Board::Header {
  std::uint64_t magic;
  std::atomic<StopReason> stop_reason;
};

struct alignas(kCacheLine) Board::Slot {
  std::atomic<std::uint64_t> beats;
  std::atomic<std::uint64_t> step;
  std::atomic<std::uint64_t> collectives;
  std::array<std::atomic<char>, 40> collective;
};

Board Board::create(int slots) {
  const std::size_t size = sizeof(Header) + slots * sizeof(Slot);
  Board board(memfd_create("accel-board", MFD_CLOEXEC), nullptr, size);
  if (board.fd_ >= 0 && ftruncate(board.fd_, size) == 0) board.memory_ = map(board.fd_, size);
  if (!board.memory_) {
    throw std::system_error(errno, std::generic_category(), "cannot share memory with workers");
  }
  board.header().magic = kMagic;
  return board;
}

std::optional<Board> Board::open(const std::string& path) {
  const int fd = ::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
  if (fd < 0) return std::nullopt;
  struct stat file{};
  const bool fits = fstat(fd, &file) == 0 && std::cmp_greater_equal(file.st_size, sizeof(Header));
  Board board(-1, fits ? map(fd, file.st_size) : nullptr, file.st_size);
  close(fd);
  if (!board.memory_ || board.header().magic != kMagic) return std::nullopt;
  return board;
}

Board::Board(int fd, void* memory, std::size_t size) : fd_(fd), memory_(memory), size_(size) {}

Board::Board(Board&& other) noexcept
    : fd_(std::exchange(other.fd_, -1)),
      memory_(std::exchange(other.memory_, nullptr)),
      size_(other.size_) {}

Board& Board::operator=(Board&& other) noexcept {
  std::swap(fd_, other.fd_);
  std::swap(memory_, other.memory_);
  std::swap(size_, other.size_);
  return *this;
}

Board::~Board() {
  if (memory_) munmap(memory_, size_);
  if (fd_ >= 0) close(fd_);
}

std::string Board::path() const {
  // /proc/self is asked for the pid, because getpid() differs where /proc is another namespace's.
  std::array<char, 32> self{};
  const bool known = readlink("/proc/self", self.data(), self.size() - 1) > 0;
  return known ? "/proc/" + std::string(self.data()) + "/fd/" + std::to_string(fd_) : "";
}

void Board::set_stop_reason(StopReason reason) { header().stop_reason = reason; }

StopReason Board::stop_reason() const { return header().stop_reason; }

void Board::post_step(int slot, std::uint64_t step) {
  if (Slot* mine = find(slot)) {
    mine->step.store(step, kRelaxed);
    mine->beats.fetch_add(1, kRelaxed);
  }
}

void Board::enter_collective(int slot, std::string_view name) {
  if (Slot* mine = find(slot)) {
    name = name.substr(0, mine->collective.size() - 1);
    mine->collective[name.size()].store('\0', kRelaxed);
    for (std::size_t i = 0; i < name.size(); ++i) mine->collective[i].store(name[i], kRelaxed);
    mine->collectives.fetch_add(1, kRelaxed);
    mine->beats.fetch_add(1, kRelaxed);
  }
}

void Board::leave_collective(int slot) {
  if (Slot* mine = find(slot)) {
    mine->collective[0].store('\0', kRelaxed);
    mine->beats.fetch_add(1, kRelaxed);
  }
}

Progress Board::progress(int slot) const {
  const Slot* theirs = find(slot);
  if (!theirs) return {};
  Progress seen{.beats = theirs->beats, .step = theirs->step, .collectives = theirs->collectives};
  for (const char letter : theirs->collective) {
    if (letter == '\0') break;
    seen.collective += letter;
  }
  return seen;
}

Board::Header& Board::header() const { return *static_cast<Header*>(memory_); }

Board::Slot* Board::find(int slot) const {
  if (slot < 0 || sizeof(Header) + (slot + std::size_t{1}) * sizeof(Slot) > size_) return nullptr;
  return reinterpret_cast<Slot*>(&header() + 1) + slot;
}

}  // namespace accel::contract
