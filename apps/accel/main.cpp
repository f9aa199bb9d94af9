// The entry point of accel. It runs the user's subcommand, or one of two internal modes: one host's
// part of a job that another accel started, or the checks for one rank of `accel test`.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "command_line/checks.hpp"
#include "command_line/command_line.hpp"
#include "config/secrets.hpp"
#include "launch.hpp"

int main(int argc, char** argv) {
  using namespace accel;
  // A closed stdin, stdout or stderr is reopened on /dev/null. Otherwise the first file that accel
  // opens would get its descriptor, and be read or written as that stream.
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  try {
    if (argc == 2 && argv[1] == plan::kRemoteArgument) return run_remote_launcher();
    if (argc > 2 && argv[1] == kCheckArgument) return run_checks(argc - 1, argv + 1);
    const int code = run_command_line({argv + 1, argv + argc});
    if (std::fflush(stdout) != 0) throw_errno("cannot write the output");
    return code;
  } catch (const std::exception& error) {
    for (const std::string& line : text::split(error.what(), "\n"))
      log::error(config::masked_text(line));
    return exit_code_of(error);
  }
}
