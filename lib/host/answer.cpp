#include "host/answer.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>

namespace accel::host {

using namespace std::chrono;

Deadline deadline_in(double seconds) {
  return steady_clock::now() + duration_cast<milliseconds>(duration<double>(seconds));
}

std::optional<std::string> read_answer(const Fd& pipe, Deadline deadline) {
  constexpr std::size_t kMostBytes = 16 << 20;
  std::string answer;
  std::array<char, 16384> block;
  while (answer.size() < kMostBytes) {
    // What is already there is taken even after the deadline.
    const auto left = ceil<milliseconds>(deadline - steady_clock::now()).count();
    pollfd readable{.fd = pipe.get(), .events = POLLIN};
    const int ready = poll(&readable, 1, std::clamp<std::int64_t>(left, 0, INT32_MAX));
    if (ready == 0) break;
    const ssize_t got = ready < 0 ? -1 : read(pipe.get(), block.data(), block.size());
    if (got == 0) return answer;
    if (got > 0) answer.append(block.data(), got);
    if (got < 0 && errno != EINTR) break;
  }
  return std::nullopt;
}

}  // namespace accel::host
