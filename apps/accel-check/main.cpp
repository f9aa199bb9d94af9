// The C++ worker of `accel test`, which does with accel's runtime what check.py does with Python.
//
// The worker starts `accel --check`, which holds the checks, and answers that process's requests.
// To measure a pair of machines, `accel --check` starts another worker with `--serve FD`, which
// only answers requests on that descriptor.

#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cstdio>
#include <filesystem>
#include <iostream>
#include <thread>

#include <accel/contract.hpp>

#include "base/os/error.hpp"
#include "base/os/fd.hpp"
#include "base/os/process.hpp"
#include "probes.hpp"

namespace {

using nlohmann::json;

void serve(int socket) {
  std::FILE* requests = fdopen(socket, "r");
  char* line = nullptr;
  for (std::size_t size = 0; getline(&line, &size, requests) > 0;) {
    const json answer = accel::check::answer(json::parse(line));
    if (const std::string error = answer.value("error", ""); error.find('\n') != error.npos)
      std::cerr << error << '\n';
    accel::write_all(socket, answer.dump(-1, ' ', false, json::error_handler_t::replace) + "\n");
  }
  std::free(line);
}

pid_t start_checks(const std::vector<std::string>& arguments, const accel::Fd& socket) {
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe");
  accel::Command command{
      .argv = {self.parent_path() / "accel", "--check", "--socket", "3", "--program", self},
      .environment = accel::contract::current_variables(),
      .descriptors = {-1, 1, 2, socket.get()},
      .own_group = false};
  command.argv.insert(command.argv.end(), arguments.begin(), arguments.end());
  return accel::spawn(command);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() == 2 && arguments[0] == "--serve") return serve(std::stoi(arguments[1])), 0;

  std::signal(SIGPIPE, SIG_IGN);
  std::array<int, 2> ends{};
  accel::checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()),
                 "cannot make a socket");
  const pid_t checks = start_checks(arguments, accel::Fd(ends[1]));
  const std::jthread watcher([checks] {
    int status = 0;
    waitpid(checks, &status, 0);
    // A failed check ends the process from this thread, because the main thread may be stuck in a
    // collective. _Exit skips the destructors, which would wait for other stuck ranks.
    if (status != 0) std::_Exit(accel::ExitStatus::from_wait(status).shell_code());
  });
  serve(ends[0]);
} catch (const std::exception& error) {
  std::cerr << "accel-check: " << error.what() << '\n';
  return accel::exit_code_of(error);
}
