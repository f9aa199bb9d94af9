#include "observer/observer.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstddef>

#include <accel/contract.hpp>

#include "observer/heartbeat_meter.hpp"
#include "observer/snapshot.hpp"
#include "process/system.hpp"
#include "protocol/shared/observer.hpp"

namespace accel::detail {
namespace {

/// The socket to the `accel launch` process that supervises this rank. It is a plain int, and not a
/// self-closing Fd, because this file's thread still uses it while exit() destroys static objects.
std::atomic<int> connection = -1;

void disconnect() { Fd(connection.exchange(-1)).close(); }

/// Connects to the abstract Unix socket of `accel launch`. The connect does not block, so that a
/// launcher that accepts no connections cannot stall the training program.
Fd connect_to(const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (name.size() >= sizeof address.sun_path) return {};
  name.copy(&address.sun_path[1], name.size());
  const socklen_t size = offsetof(sockaddr_un, sun_path) + 1 + name.size();
  Fd fresh(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  // Move the socket above descriptor 2. If the program has closed its stdout, the socket could
  // otherwise become descriptor 1 and receive the program's output.
  Fd link(fcntl(fresh.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  if (connect(link.get(), reinterpret_cast<const sockaddr*>(&address), size) != 0) return {};
  return link;
}

bool send_message(const protocol::Envelope& message) {
  const std::string line = protocol::encode(message) + "\n";
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t sent = send(connection, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0) return false;
    rest.remove_prefix(sent);
  }
  return true;
}

/// Returns the reply to a request from `accel launch` for this rank's progress or its stacks, or
/// null for any other kind of request.
protocol::Json answer(const protocol::Envelope& request, HeartbeatMeter& meter) {
  if (request.type == protocol::GetHeartbeat::kType) return meter.take();
  if (request.type == protocol::GetSnapshot::kType) {
    meter.excuse_main_thread();
    return take_snapshot();
  }
  return nullptr;
}

void answer_requests() {
  HeartbeatMeter meter;
  std::string received;
  std::array<char, 1024> chunk;
  for (ssize_t got = 0; (got = recv(connection, chunk.data(), chunk.size(), 0)) > 0;) {
    received.append(chunk.data(), got);
    for (std::size_t end = 0; (end = received.find('\n')) != received.npos;) {
      const auto request = protocol::decode(received.substr(0, end));
      received.erase(0, end + 1);
      if (!request || request->id == 0) continue;
      if (!send_message({std::string(protocol::kReply), request->id, answer(*request, meter)}))
        return;
    }
  }
}

void* observe(void*) {
  pthread_setname_np(pthread_self(), "accel-observer");
  try {
    answer_requests();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // This thread only reports on the training program, so its failure must not end the program.
  }
  disconnect();
  return nullptr;
}

/// Starts the thread that answers the requests of `accel launch`. It has all signals blocked, so it
/// never receives a signal that is meant for the training program.
bool start_thread() {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  const bool started = pthread_create(&thread, nullptr, observe, nullptr) == 0;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (started) pthread_detach(thread);
  return started;
}

}  // namespace

void start_observer(int slot, const std::optional<contract::Identity>& identity) noexcept try {
  const std::string name = variable(contract::kObserver);
  if (name.empty() || variable(contract::kObserve) == "0") return;
  connection = connect_to(name).release();
  if (connection < 0) return;
  prepare_snapshots();
  const bool started =
      pthread_atfork(nullptr, nullptr, disconnect) == 0 &&
      send_message(wrap(protocol::Hello{.slot = slot})) &&
      (!identity || send_message(wrap(protocol::Joining{identity->rank, identity->world_size}))) &&
      fcntl(connection, F_SETFL, 0) == 0 && start_thread();
  if (!started) disconnect();
} catch (const std::exception&) {
  disconnect();
}

}  // namespace accel::detail
