// Implements Board, the shared memory in which workers post their progress for the supervisor, and
// defines its layout.
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <system_error>
#include <utility>

#include <accel/board.hpp>

#include "base/os/shared_memory.hpp"

namespace accel::contract {
namespace {

// Identifies the layout of the shared memory. Change this number whenever the layout changes,
// because a worker may be built against an older release than the launcher.
constexpr std::uint64_t kMagic = 0x6163'6365'6c00'0001;
constexpr std::size_t kCacheLine = 64;
constexpr auto kRelaxed = std::memory_order_relaxed;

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
  Board board(std::make_unique<SharedMemory>(sizeof(Header) + slots * sizeof(Slot), "accel-board"));
  board.header().magic = kMagic;
  return board;
}

std::optional<Board> Board::open(const std::string& path) try {
  Fd file(::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
  Board board(std::make_unique<SharedMemory>(std::move(file)));
  if (board.memory_->size() < sizeof(Header) || board.header().magic != kMagic) return std::nullopt;
  return board;
} catch (const std::system_error&) {
  return std::nullopt;
}

Board::Board(std::unique_ptr<SharedMemory> memory) : memory_(std::move(memory)) {}
Board::Board(Board&& other) noexcept = default;
Board& Board::operator=(Board&& other) noexcept = default;
Board::~Board() = default;

std::string Board::path() const {
  // Take the pid from /proc/self, because getpid() gives another number if /proc belongs to another
  // PID namespace.
  std::array<char, 32> self{};
  const bool known = readlink("/proc/self", self.data(), self.size() - 1) > 0;
  return known
             ? "/proc/" + std::string(self.data()) + "/fd/" + std::to_string(memory_->descriptor())
             : "";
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

Board::Header& Board::header() const { return *reinterpret_cast<Header*>(memory_->data()); }

Board::Slot* Board::find(int slot) const {
  if (slot < 0 || sizeof(Header) + (slot + std::size_t{1}) * sizeof(Slot) > memory_->size())
    return nullptr;
  return reinterpret_cast<Slot*>(&header() + 1) + slot;
}

}  // namespace accel::contract
