// Connects a rank to the c10d store and creates the Gloo backend.
#pragma once

#include <chrono>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include <accel/contract.hpp>

namespace accel::detail {

/// A process's connections to the other ranks.
struct Connection {
  c10::intrusive_ptr<c10d::Store> store;
  /// The backend for CPU tensors: Gloo, with all-reduce through shared memory if possible.
  c10::intrusive_ptr<c10d::Backend> host;
};

/// Creates a Gloo backend on the interfaces in GLOO_SOCKET_IFNAME. Without that variable, a job on
/// one machine uses loopback.
c10::intrusive_ptr<c10d::Backend> make_gloo(const c10::intrusive_ptr<c10d::Store>& store,
                                            const contract::Identity& identity,
                                            std::chrono::milliseconds timeout);

/// Connects to the other ranks on the first call, and returns the same connection afterwards. The
/// connection is never closed: Gloo resets the sockets that it closes, which can make a slower rank
/// lose the data of the last collective.
const Connection& connect_once(const contract::Identity& identity,
                               std::chrono::milliseconds timeout);

}  // namespace accel::detail
