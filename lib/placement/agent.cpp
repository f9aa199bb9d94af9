#include "placement/agent.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <thread>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "base/os/fd.hpp"
#include "base/port.hpp"
#include "placement/frames.hpp"

namespace accel::placement {
namespace {

using Run = std::function<int(const Request&)>;

/// Adds what can be read to `bytes`, waiting for it. False at the end of the stream.
bool read_more(int fd, std::string& bytes) {
  std::array<char, 64 << 10> chunk;
  ssize_t got = 0;
  while ((got = read(fd, chunk.data(), chunk.size())) < 0 && errno == EINTR) {
  }
  if (got > 0) bytes.append(chunk.data(), got);
  return got > 0;
}

/// The launcher dies with this process, and its ranks with it.
[[noreturn]] void hang_up() { _exit(kExitFailure); }

void send(const Frame& frame) {
  if (!write_all(STDOUT_FILENO, encode(frame))) hang_up();
}

Frame receive(std::string& bytes) {
  while (true) {
    if (auto frame = take_frame(bytes)) return *frame;
    if (!read_more(STDIN_FILENO, bytes)) hang_up();
  }
}

int enter_and_run(std::string_view packed, const Run& run) {
  const Request request = decode_request(packed);
  if (chdir(request.folder.c_str()) != 0) {
    const std::string cause = errno_text();
    throw Error(fmt::format("cannot enter {}: {}; every host needs the folder that accel starts in",
                            request.folder, cause));
  }
  setenv("PWD", request.folder.c_str(), 1);
  for (const auto& [name, value] : request.variables) setenv(name.c_str(), value.c_str(), 1);
  return run(request);
}

[[noreturn]] void be_launcher(std::string_view request, const Run& run, const Fd& words) {
  const log::Diversion own_words([&](log::Level level, std::string_view message) {
    const Kind other = level == log::Level::error ? Kind::error : Kind::info;
    const Kind kind = level == log::Level::warning ? Kind::warning : other;
    write_all(words.get(), encode(Frame{kind, std::string(message)}));
  });
  int code = kExitFailure;
  try {
    code = enter_and_run(request, run);
  } catch (const Error& error) {
    log::error(error.what());
    code = error.exit_code();
  } catch (const std::exception& error) {
    log::error(error.what());
  }
  std::exit(code);
}

/// Sends what the launcher writes, until it has closed all three pipes.
void carry_output(const Fd& out, const Fd& err, const Fd& words) {
  std::array<pollfd, 3> pipes{{{out.get(), POLLIN}, {err.get(), POLLIN}, {words.get(), POLLIN}}};
  std::string spoken;
  for (std::size_t open = pipes.size(); open > 0;) {
    if (poll(pipes.data(), pipes.size(), -1) < 0) continue;
    for (pollfd& pipe : pipes) {
      if (pipe.revents == 0) continue;
      std::string output;
      if (!read_more(pipe.fd, pipe.fd == words.get() ? spoken : output)) {
        pipe.fd = -1;
        --open;
      }
      if (!output.empty()) send({pipe.fd == out.get() ? Kind::out : Kind::err, std::move(output)});
      while (const auto frame = take_frame(spoken)) send(*frame);
    }
  }
}

[[noreturn]] void serve_ssh(const Run& run) {
  // The port stays reserved, in case this host is to be the meeting place.
  const ReservedPort port = reserve_port(0).value();
  const char* connection = std::getenv("SSH_CONNECTION");
  text::Strings ends = text::split(connection ? connection : "", " ");
  ends.resize(4);
  write_all(STDOUT_FILENO, kPreamble);
  send({Kind::greeting, pack({std::to_string(port.number), ends[0], ends[2]})});

  std::string received;
  const Frame request = receive(received);
  Pipe out = make_pipe();
  Pipe err = make_pipe();
  Pipe words = make_pipe();
  std::signal(SIGCHLD, SIG_DFL);
  const pid_t agent = getpid();
  const pid_t launcher = fork();
  if (launcher < 0) throw_errno("cannot start the launcher");
  if (launcher == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != agent) hang_up();
    dup2(Fd(open("/dev/null", O_RDONLY)).get(), STDIN_FILENO);
    dup2(out.write.get(), STDOUT_FILENO);
    dup2(err.write.get(), STDERR_FILENO);
    out = {};
    err = {};
    words.read.close();
    be_launcher(request.body, run, words.write);
  }
  for (Pipe* pipe : {&out, &err, &words}) pipe->write.close();

  // Signals must get through while output waits for a slow reader.
  std::thread([launcher, received]() mutable {
    while (true) {
      const Frame frame = receive(received);
      kill(launcher, static_cast<int>(text::to_integer(frame.body).value_or(0)));
    }
  }).detach();
  carry_output(out.read, err.read, words.read);

  // Left unreaped, the launcher keeps its id from any process that a late signal could hit.
  siginfo_t end{};
  waitid(P_PID, launcher, &end, WEXITED | WNOWAIT);
  const bool exited = end.si_code == CLD_EXITED;
  send({Kind::exit, pack({std::to_string(exited ? end.si_status : 0),
                          std::to_string(exited ? 0 : end.si_status)})});
  _exit(0);
}

}  // namespace

int serve(const Run& run) {
  const char* variable = std::getenv(kRequestVariable);
  if (variable == nullptr) serve_ssh(run);
  const std::string request = variable;
  unsetenv(kRequestVariable);
  return enter_and_run(request, run);
}

}  // namespace accel::placement
