#include "comm/connect.hpp"

#include <algorithm>
#include <array>
#include <iostream>
#include <sstream>
#include <stdexcept>

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <torch/version.h>

#include "comm/sockets.hpp"
#include "contract/nccl.hpp"
#include "shm/backend.hpp"

namespace accel::detail {
namespace {

using contract::Identity;
using std::chrono::milliseconds;

/// True if all ranks are known to run on this machine.
bool on_one_machine(const Identity& identity) {
  if (identity.machines > 1) return false;
  const std::string& host = identity.master_addr;
  if (host.empty() || host == "localhost" || host == "::1" || host.starts_with("127.")) return true;
  // RANK and WORLD_SIZE alone, as set by hand, say nothing about the number of machines. Trust
  // `identity.machines` only if a launcher has set one of these variables.
  constexpr std::array kLayout{"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                               "SLURM_STEP_NUM_NODES"};
  return std::ranges::any_of(kLayout, [](const char* name) { return !variable(name).empty(); });
}

/// Silences std::cout in its scope. The Gloo of LibTorch 2.10 logs its connections there, in the
/// middle of the program's own output.
class MuteOldGloo {
 public:
  MuteOldGloo() {
    if (TORCH_VERSION_MINOR < 14) std::cout.setstate(std::ios::failbit);
  }
  ~MuteOldGloo() { std::cout.clear(before_); }

 private:
  std::ios::iostate before_ = std::cout.rdstate();
};

std::string in_seconds(milliseconds time) { return c10::str(time.count() / 1000.0, " s"); }

c10::intrusive_ptr<c10d::Store> open_store(const Identity& identity, milliseconds timeout) {
  const bool agent_hosts = variable(contract::kUseAgentStore) == "True";
  const bool local = on_one_machine(identity) && !agent_hosts;
  const std::string host = local ? kLoopback : identity.master_addr;
  int port = identity.master_port;
  if (!local && (host.empty() || port == 0)) {
    throw std::runtime_error(
        "ranks on several machines need MASTER_ADDR and MASTER_PORT to find rank 0; set both, or "
        "start the program with 'accel launch'");
  }

  const Deadline deadline = std::chrono::steady_clock::now() + timeout;
  c10d::TCPStoreOptions options;
  options.isServer = identity.rank == 0 && !agent_hosts;
  options.waitWorkers = false;
  options.timeout = timeout;
  // On rank 0, give the TCPStore server a socket bound to `host` alone, if `host` is a numeric
  // address of this machine. Otherwise it listens on every interface, as a host name or NAT may
  // need.
  if (Fd listener = options.isServer ? listen_on_address(host, port) : Fd()) {
    if (port == 0) announce_port(port = port_of(listener), identity.world_size - 1, deadline);
    options.masterListenFd = listener.release();
  } else if (!options.isServer) {
    if (port == 0) port = await_port(deadline);
    if (port == 0 || !await_listener(host, port, deadline)) {
      throw std::runtime_error(c10::str("rank ", identity.rank, " waited ", in_seconds(timeout),
                                        " for rank 0 at ", host, port ? c10::str(":", port) : "",
                                        "; check that it was started and can be reached"));
    }
  }
  options.port = port;
  // Prefix the TCPStore's keys with `attempt`, which counts the job's restarts. torchrun's store
  // survives a restart, and still holds the addresses of the ranks from before it.
  return c10::make_intrusive<c10d::PrefixStore>(c10::str("accel/", identity.attempt),
                                                c10::make_intrusive<c10d::TCPStore>(host, options));
}

/// Waits until all ranks have connected to c10d's key-value store. Gloo would wait too, but its
/// timeout error does not name the missing ranks.
void await_ranks(c10d::Store& store, const Identity& identity, milliseconds timeout) {
  const auto key = [](int rank) { return c10::str("here/", rank); };
  store.set(key(identity.rank), std::string("1"));
  if (store.add("count", 1) == identity.world_size) store.set("all", std::string("1"));
  try {
    store.wait({"all"}, timeout);
  } catch (const c10::DistStoreError&) {
    std::vector<int> missing;
    for (int rank = 0; rank < identity.world_size; ++rank) {
      if (!store.check({key(rank)})) missing.push_back(rank);
    }
    throw std::runtime_error(c10::str(
        identity.world_size - missing.size(), " of ", identity.world_size, " ranks are here after ",
        in_seconds(timeout), "; still waiting for rank ", c10::Join(", ", missing)));
  }
}

Connection connect(const Identity& identity, milliseconds timeout) {
  // The "=" asks for an exact match. Without it, NCCL treats the interface's name as a prefix.
  if (on_one_machine(identity) && !contract::nccl_has_interface(contract::current_variables()))
    setenv(contract::kNcclInterface, "=lo", /*replace=*/1);
  try {
    const auto store = open_store(identity, timeout);
    await_ranks(*store, identity, timeout);
    return {store, shm::wrap(make_gloo(store, identity, timeout), timeout)};
  } catch (const c10::DistNetworkError& error) {
    if (identity.rank == 0) throw;
    throw std::runtime_error(c10::str("rank ", identity.rank, " lost its connection to rank 0: ",
                                      error.what_without_backtrace()));
  }
}

}  // namespace

c10::intrusive_ptr<c10d::Backend> make_gloo(const c10::intrusive_ptr<c10d::Store>& store,
                                            const Identity& identity, milliseconds timeout) {
  using Gloo = c10d::ProcessGroupGloo;
  const auto options = Gloo::Options::create(timeout);
  std::istringstream interfaces(variable("GLOO_SOCKET_IFNAME"));
  for (std::string name; std::getline(interfaces, name, ',');) {
    options->devices.push_back(Gloo::createDeviceForInterface(name));
  }
  if (options->devices.empty()) {
    options->devices.push_back(on_one_machine(identity) ? Gloo::createDeviceForHostname(kLoopback)
                                                        : Gloo::createDefaultDevice());
  }
  options->threads = 2 * options->devices.size();
  const MuteOldGloo mute;
  return c10::make_intrusive<Gloo>(c10::make_intrusive<c10d::PrefixStore>("gloo", store),
                                   identity.rank, identity.world_size, options);
}

const Connection& connect_once(const Identity& identity, milliseconds timeout) {
  static const auto* const connection = new Connection(connect(identity, timeout));
  return *connection;
}

}  // namespace accel::detail
