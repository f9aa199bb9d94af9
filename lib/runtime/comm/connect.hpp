#pragma once

#include <chrono>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include <accel/contract.hpp>

namespace accel::detail {

/// A process's links to the other ranks' hosts.
struct Connection {
  c10::intrusive_ptr<c10d::Store> store;
  c10::intrusive_ptr<c10d::Backend> host;  ///< Gloo, with shared memory in front where that works.
};

/// On the interfaces of GLOO_SOCKET_IFNAME, else on loopback if there is only one machine.
c10::intrusive_ptr<c10d::Backend> make_gloo(const c10::intrusive_ptr<c10d::Store>& store,
                                            const contract::Identity& identity,
                                            std::chrono::milliseconds timeout);

/// Meets the other ranks on the first call. The connection then lasts until the process ends: Gloo
/// resets the sockets that it closes, which can cost a slower peer the last collective's data.
const Connection& connect_once(const contract::Identity& identity,
                               std::chrono::milliseconds timeout);

}  // namespace accel::detail
