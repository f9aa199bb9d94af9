#include "check/worker.hpp"

#include <unistd.h>

#include <array>

namespace accel::check {

using nlohmann::json;

void Worker::request(const json& what) {
  answer_.reset();
  write_all(socket_.fd(), what.dump(-1, ' ', false, json::error_handler_t::replace) + "\n");
  receive();
}

void Worker::receive() {
  socket_.when_readable([this] {
    std::array<char, 16384> chunk;
    const ssize_t got = read(socket_.fd(), chunk.data(), chunk.size());
    if (got > 0) received_.append(chunk.data(), got);
    const bool open = got > 0 || (got < 0 && errno == EAGAIN);
    if (open && !received_.ends_with('\n')) return receive();
    answer_ = json::parse(std::exchange(received_, {}), nullptr, /*allow_exceptions=*/false);
    if (!answer_->is_object()) answer_ = json{{"error", "the worker has ended"}};
  });
}

}  // namespace accel::check
