#include "protocol/channel.hpp"

#include <sys/socket.h>

#include <asio/io_context.hpp>

#include "support/catch.hpp"

namespace accel::protocol {
namespace {

/// Two channels over a real socket. The far one keeps each request until the test answers it.
struct Pair {
  Pair() {
    std::array<int, 2> ends{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
    near.emplace(io, Fd(ends[0]), 8 << 20, [](auto&&...) {}, [this] { near_closed = true; });
    far.emplace(
        io, Fd(ends[1]), 100,
        [this](const Envelope&, const OnReply& reply) { held.push_back(reply); },
        [this] { far.reset(); });
  }

  void ask(const std::string& name, std::optional<double> timeout = std::nullopt, Json body = 0) {
    near->request({name, 0, std::move(body)}, timeout,
                  [=, this](const Json& reply) { replies[name] = reply; });
  }

  void run_until(const std::function<bool()>& done) {
    while (!done()) REQUIRE(io.run_one() > 0);
  }

  asio::io_context io;
  std::optional<SocketChannel> near, far;
  std::vector<OnReply> held;
  std::map<std::string, Json> replies;
  bool near_closed = false;
};

TEST_CASE("replies find their requests in any order, and may be larger than a socket's buffer") {
  Pair pair;
  pair.ask("first");
  pair.ask("second");
  pair.run_until([&] { return pair.held.size() == 2; });
  const std::string large(4 << 20, 'x');
  pair.held[1](2);
  pair.held[0](large);
  pair.run_until([&] { return pair.replies.size() == 2; });
  CHECK((pair.replies["first"] == large));
  CHECK(pair.replies["second"] == 2);
}

TEST_CASE("a request that times out gets null, and its late reply is dropped") {
  Pair pair;
  pair.ask("slow", 0);
  pair.ask("next");
  pair.run_until([&] { return pair.held.size() == 2 && pair.replies.contains("slow"); });
  pair.held[0]("late");
  pair.held[1]("in time");
  pair.run_until([&] { return pair.replies.contains("next"); });
  CHECK(pair.replies["slow"].is_null());
}

TEST_CASE("a line that is too long closes the connection, and every request gets null") {
  Pair pair;
  pair.ask("waiting");
  pair.ask("long", std::nullopt, std::string(100'000, 'x'));
  pair.run_until([&] { return pair.near_closed; });
  pair.ask("afterwards");
  pair.held.front()("from a channel that is gone");
  pair.run_until([&] { return pair.replies.size() == 3; });
  for (const auto& [name, reply] : pair.replies) CHECK(reply.is_null());
}

}  // namespace
}  // namespace accel::protocol
