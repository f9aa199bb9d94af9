// Runs PyTorch's key-value server (TCPStore), through which the launchers of a job's machines find
// one another. It listens on a socket that accel hands over.
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <string>

#include <torch/csrc/distributed/c10d/TCPStore.hpp>

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::fputs("usage: accel-store LISTENING_FD ADDRESS PORT\naccel starts this by itself.\n",
               stderr);
    return 2;
  }
  // A scheduler sends its signals to every process of a job. The store ignores them, because the
  // launchers still need the store to stop the job together.
  for (const int signal : {SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGPIPE}) {
    std::signal(signal, SIG_IGN);
  }
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  setrlimit(RLIMIT_NOFILE, &descriptors);

  c10d::TCPStoreOptions options;
  options.port = static_cast<std::uint16_t>(std::stoi(argv[3]));
  options.isServer = true;
  options.waitWorkers = false;
  options.masterListenFd = std::stoi(argv[1]);
  const auto store = c10::make_intrusive<c10d::TCPStore>(argv[2], options);
  for (;;) pause();
} catch (const c10::Error& error) {
  std::fprintf(stderr, "%s\n", error.what_without_backtrace());
  return 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
