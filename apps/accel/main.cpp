#include <fcntl.h>
#include <unistd.h>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "command_line.hpp"
#include "elsewhere.hpp"

int main(int argc, char** argv) {
  using namespace accel;
  // Were a standard stream closed, the first file that accel opens would take its place.
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  try {
    if (argc == 2 && argv[1] == placement::kPlacedArgument) return run_placed();
    return run_command_line({argv + 1, argv + argc});
  } catch (const Error& error) {
    for (const std::string& line : text::split(error.what(), "\n")) log::error(line);
    return error.exit_code();
  } catch (const std::exception& error) {
    log::error(error.what());
    return kExitFailure;
  }
}
