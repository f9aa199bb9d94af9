#include "rendezvous/store_host.hpp"

#include <sys/mman.h>

#include <csignal>

#include <fmt/format.h>

#include "base/children.hpp"
#include "host/programs.hpp"

namespace accel::rendezvous {
namespace {

constexpr auto kRemedy =
    "Machines meet through PyTorch's store: install accel-store, or name a Python that has torch "
    "with --python";

}  // namespace

Command store_command(const host::Host& host, const std::string& python) {
  Command command{.environment = host.environment};
  if (const auto native = host::find_helper(host, "accel-store")) {
    command.argv = {*native};
  } else if (const auto interpreter = host::find_python(host, python)) {
    command.argv = {*interpreter, host::python_file(host, "store.py")};
    command.environment["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0";
  } else {
    throw Error(fmt::format("found neither accel-store nor Python. {}", kRemedy));
  }
  return command;
}

StoreHost::StoreHost(Children& children, Command command, Venue venue,
                     std::function<void(const Error&)> on_death)
    : children_(children),
      program_(command.argv.front()),
      claim_(std::move(venue.claim)),
      complaints_(memfd_create("accel-store", MFD_CLOEXEC)) {
  // The store warns of every stray connection, which matters only if it dies.
  command.descriptors = {-1, complaints_.get(), complaints_.get(), venue.listener.get()};
  command.argv.insert(command.argv.end(), {"3", venue.address, std::to_string(venue.port)});
  pid_ = children_.start(command, [this, on_death = std::move(on_death)](ExitStatus status) {
    pid_ = 0;
    claim_.close();
    if (const auto done = std::exchange(on_stop_, nullptr)) return done();
    on_death(death(status));
  });
}

StoreHost::~StoreHost() {
  if (pid_ == 0) return;
  kill(-pid_, SIGKILL);
  children_.forget(pid_);
}

void StoreHost::stop(std::function<void()> done) {
  if (pid_ == 0) return done();
  on_stop_ = std::move(done);
  kill(-pid_, SIGKILL);
}

Error StoreHost::death(const ExitStatus& status) const {
  const std::string what = fmt::format("the store's host, {}, {}", program_, status.describe());
  // The other machines see the same loss, and exit with this code.
  if (status.signal != 0) return Error(what + ", so the other machines are lost", kExitTimeout);
  return Error(fmt::format(
      "{}: {}\n{}", what,
      text::last_line(read_file(fmt::format("/proc/self/fd/{}", complaints_.get())).value_or("")),
      kRemedy));
}

}  // namespace accel::rendezvous
