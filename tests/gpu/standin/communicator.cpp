#include "communicator.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <list>
#include <set>
#include <system_error>

#include "driver.hpp"

namespace standin {

/// Holds one piece of one message.
struct Mailbox {
  std::atomic<bool> full;
  std::size_t tag;
  std::size_t bytes_left;  ///< In the message, this piece included.
  std::array<std::byte, 1 << 20> piece;
};

namespace {

constexpr std::size_t kLanes = 3;

struct Progress {
  const Operation* operation;
  Transfer rest;
  bool all_posted = false;
};

/// Moves one piece if the mailbox allows it. Returns whether the transfer is over.
bool advance(Progress& progress) {
  auto& [mailbox, sending, bytes, tag] = progress.rest;
  if (mailbox->full == sending) return false;
  if (progress.all_posted) return true;
  const std::size_t size = std::min(bytes.size(), mailbox->piece.size());
  if (sending) {
    mailbox->tag = tag;
    mailbox->bytes_left = bytes.size();
    std::copy_n(bytes.begin(), size, mailbox->piece.begin());
  } else if (mailbox->tag == tag && mailbox->bytes_left == bytes.size()) {
    std::copy_n(mailbox->piece.begin(), size, bytes.begin());
  } else {
    return false;
  }
  mailbox->full = sending;
  bytes = bytes.subspan(size);
  progress.all_posted = sending && bytes.empty();
  return !sending && bytes.empty();
}

}  // namespace

void complete(const std::vector<Operation>& operations) {
  std::list<Progress> open;
  for (const Operation& operation : operations) {
    for (const Transfer& transfer : operation.transfers) open.push_back({&operation, transfer});
  }
  // The pause grows, so that a long wait costs as little CPU time as it does with a real GPU.
  constexpr std::chrono::microseconds kShortest(20), kLongest(2000);
  for (auto pause = kShortest; !open.empty(); pause = std::min(pause + pause / 8, kLongest)) {
    std::set<std::pair<Mailbox*, bool>> in_use;
    const std::size_t ended = std::erase_if(open, [&](Progress& each) {
      const bool is_next = in_use.emplace(each.rest.mailbox, each.rest.sending).second;
      return *each.operation->aborted || (is_next && advance(each));
    });
    if (ended > 0) pause = kShortest;
    if (ended == 0) std::this_thread::sleep_for(pause);
  }
  for (const Operation& operation : operations) {
    if (operation.finish && !*operation.aborted) operation.finish();
  }
}

std::string Communicator::create_id() {
  // The memory has no name, so nothing is left behind however the job ends.
  const int memory = memfd_create("communicator", MFD_CLOEXEC);
  return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(memory);
}

Communicator::Communicator(const std::string& id, int own_rank, int ranks)
    : rank(own_rank), size(ranks), device(use_context()) {
  const std::size_t bytes = kLanes * size * size * sizeof(Mailbox);
  const int memory = open(id.c_str(), O_RDWR | O_CLOEXEC);
  if (memory < 0 || ftruncate(memory, static_cast<off_t>(bytes)) != 0)
    throw std::system_error(errno, std::generic_category(), id);
  mailboxes_ =
      static_cast<Mailbox*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0));
  close(memory);
  exchange(rank);
}

Mailbox* Communicator::mailbox(Lane lane, int from, int to) const {
  return &mailboxes_[(static_cast<int>(lane) * size + from) * size + to];
}

Transfer Communicator::send(Lane lane, int peer, std::span<const std::byte> bytes,
                            std::size_t tag) const {
  const std::span only_read(const_cast<std::byte*>(bytes.data()), bytes.size());
  return {mailbox(lane, rank, peer), true, only_read, tag};
}

Transfer Communicator::receive(Lane lane, int peer, std::span<std::byte> bytes,
                               std::size_t tag) const {
  return {mailbox(lane, peer, rank), false, bytes, tag};
}

}  // namespace standin
