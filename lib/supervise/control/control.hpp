// The control socket, on which a job answers `accel ps`, `status`, `top` and `stacks`.
//
// Its name is abstract, so it goes with its process and leaves nothing stale. Such a socket has no
// permissions: each end checks that the other is the same user. A client sends one line, a
// Question, and reads the Answer until the connection closes.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "analysis/status.hpp"
#include "base/unix_socket.hpp"

namespace accel::supervise {

struct ControlAddress {
  std::string id;
  int pid = 0;

  std::string name() const;
};

/// This user's sockets in this network namespace. One job may have several launchers here.
std::vector<ControlAddress> find_control_sockets();

/// Waits a bounded time. None if the job has ended, or its supervisor does not answer.
std::optional<analysis::Answer> ask_job(const ControlAddress& address,
                                        const analysis::Question& question);

class ControlServer {
 public:
  using Reply = std::function<void(const analysis::Answer&)>;
  using Handler = std::function<void(const analysis::Question&, Reply)>;

  ControlServer(asio::io_context& io, const ControlAddress& address, Handler handler);

 private:
  struct Client;

  void welcome(Fd socket);
  void read_question(const std::shared_ptr<Client>& client);
  void write_answer(const std::shared_ptr<Client>& client);

  asio::io_context& io_;
  Handler handler_;
  std::list<std::shared_ptr<Client>> clients_;
  UnixListener listener_;
};

}  // namespace accel::supervise
