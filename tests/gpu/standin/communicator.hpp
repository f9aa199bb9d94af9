// The ranks of an NCCL communicator, which pass messages through mailboxes in shared memory.
//
// The behaviour in a broken job is that of NCCL within one machine. Nothing notices that a peer has
// died, and ranks that disagree on a collective's kind or size wait for ever.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "stream.hpp"

namespace standin {

/// Messages keep their order within a lane, and the lanes do not hold one another up.
enum class Lane { collective, point_to_point, host };

struct Mailbox;

/// One message on its way to a peer or from it. A send ends only when the peer has taken it.
struct Transfer {
  Mailbox* mailbox;
  bool sending;
  std::span<std::byte> bytes;
  std::size_t tag;  ///< A message is taken only by a receive with the same tag and size.
};

/// One rank's part in a collective, a send or a receive. A graph may run it many times.
struct Operation {
  const std::atomic<bool>* aborted;
  std::vector<Transfer> transfers;
  std::function<void()> finish;  ///< Computes the result once all transfers are done, if set.
};

/// Advances all the operations together, as NCCL does those of a group, until each has finished or
/// its communicator is aborted.
void complete(const std::vector<Operation>& operations);

/// Like streams, communicators are never destroyed.
class Communicator {
 public:
  /// Makes the shared memory of a new communicator, and returns a path to it.
  static std::string create_id();
  /// Blocks until all ranks have joined.
  Communicator(const std::string& id, int rank, int size);

  Transfer send(Lane lane, int peer, std::span<const std::byte> bytes, std::size_t tag = 0) const;
  Transfer receive(Lane lane, int peer, std::span<std::byte> bytes, std::size_t tag = 0) const;

  /// Every rank's value, by rank. The calling thread blocks, and no stream is involved.
  template <class Value>
  std::vector<Value> exchange(const Value& own) const {
    std::vector<Value> all(size);
    Operation operation{&aborted};
    for (int peer = 0; peer < size; ++peer) {
      operation.transfers.push_back(send(Lane::host, peer, as_bytes(std::span(&own, 1))));
      operation.transfers.push_back(
          receive(Lane::host, peer, as_writable_bytes(std::span(&all[peer], 1))));
    }
    complete({operation});
    return all;
  }

  const int rank;
  const int size;
  const int device;
  std::atomic<bool> aborted = false;
  /// The end of the last launch. NCCL runs a communicator's launches in order, on whatever stream.
  std::atomic<std::shared_ptr<Mark>> last_launch;

 private:
  Mailbox* mailbox(Lane lane, int from, int to) const;

  Mailbox* mailboxes_;
};

}  // namespace standin
