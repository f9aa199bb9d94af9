// Tests the client of PyTorch's store.
#include "rendezvous/store/store_client.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdlib>

#include <asio/io_context.hpp>

#include "base/network.hpp"
#include "support/catch.hpp"

namespace accel::rendezvous {
namespace {

/// Returns the cause of the loss that a waiting client reports when the server sends `bytes`.
std::string loss_after(std::string_view bytes) {
  const Fd listener = listen_on("127.0.0.1", 0);
  sockaddr_in address{};
  socklen_t size = sizeof address;
  getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size);

  asio::io_context io;
  std::string loss;
  StoreClient client(io, "127.0.0.1", ntohs(address.sin_port),
                     [&](const std::string& cause) { loss = cause; });
  client.await("key", [](std::string_view) { FAIL("no value was sent"); });
  const Fd server(accept(listener.get(), nullptr, nullptr));
  write_all(server.get(), bytes);
  shutdown(server.get(), SHUT_WR);
  io.run();
  return loss;
}

TEST_CASE("the client drops a server that is not a sound store") {
  using namespace std::string_view_literals;
  CHECK(loss_after("SSH-2.0-OpenSSH\r\n") == "the program listening there is not a c10d store");
  CHECK(loss_after("\0\xff\xff\xff\xff\xff\xff\xff\xff"sv) == "it sent a value that is too large");
  CHECK(loss_after("\0\x09\0\0\0\0\0\0\0half"sv) == "the connection was closed");
}

// test_store.py runs this case against each program that can host the store.
TEST_CASE("the client speaks to PyTorch's store", "[.store]") {
  const char* port = std::getenv("ACCEL_TEST_STORE_PORT");
  REQUIRE(port != nullptr);
  asio::io_context io;
  const auto lost = [](const std::string& cause) { FAIL(cause); };
  StoreClient reader(io, "127.0.0.1", std::stoi(port), lost);
  StoreClient writer(io, "127.0.0.1", std::stoi(port), lost);

  std::string large(1 << 20, '\0');
  for (std::size_t at = 0; at < large.size(); ++at) large[at] = static_cast<char>(at % 251);
  text::Strings answers;
  const auto note = [&](std::string_view value) { answers.emplace_back(value); };
  const auto count = [&](std::int64_t sum) { note(std::to_string(sum)); };

  writer.add("count", 5, count);
  writer.add("count", -7, count);
  writer.create("once", "first", note);
  writer.create("once", "second", note);
  writer.erase("once");
  writer.create("once", "third", note);
  writer.replace("absent", "old", "new");
  writer.create("absent", "old", nullptr);
  writer.replace("absent", "other", "wrong");
  writer.get("absent", note);
  writer.replace("absent", "old", "new");
  writer.get("absent", note);
  writer.set("empty", "");
  writer.get(text::Strings{"count", "empty", "once"}, [&](const text::Strings& values) {
    note(text::join(values, "|"));
    writer.set("large", large);
  });
  reader.await("large", [&](std::string_view value) {
    note(value == large ? "whole" : "damaged");
    io.stop();
  });
  io.run();
  CHECK(answers ==
        text::Strings{"5", "-2", "first", "first", "third", "old", "new", "-2||third", "whole"});
}

}  // namespace
}  // namespace accel::rendezvous
