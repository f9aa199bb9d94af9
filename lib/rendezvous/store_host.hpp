#pragma once

#include <sys/types.h>

#include <functional>
#include <string>

#include "base/os/error.hpp"
#include "base/os/fd.hpp"
#include "host/host.hpp"

namespace accel {
class Children;
}

namespace accel::rendezvous {

/// Where a store is to listen.
struct Venue {
  Fd listener;
  Fd claim;
  std::string address;  ///< At which this machine reaches it.
  int port = 0;
};

/// How to run PyTorch's store: accel-store, or else the job's own Python, which `python` may name.
/// Throws if there is neither.
Command store_command(const host::Host& host, const std::string& python);

/// The process that serves the store.
class StoreHost {
 public:
  /// `on_death` is called if it ends before it is stopped.
  StoreHost(Children& children, Command command, Venue venue,
            std::function<void(const Error&)> on_death);
  StoreHost(const StoreHost&) = delete;
  StoreHost& operator=(const StoreHost&) = delete;
  ~StoreHost();

  bool running() const { return pid_ != 0; }

  /// Calls `done` when the process has ended and the port is free.
  void stop(std::function<void()> done);

 private:
  Error death(const ExitStatus& status) const;

  Children& children_;
  std::string program_;
  Fd claim_;
  Fd complaints_;
  pid_t pid_ = 0;
  std::function<void()> on_stop_;
};

}  // namespace accel::rendezvous
