#include "rendezvous/store/store_client.hpp"

#include <array>
#include <cstring>
#include <deque>

#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/write.hpp>

#include "base/os/error.hpp"

namespace accel::rendezvous {
namespace {

/// The values of c10d's QueryType. New versions of PyTorch only add values at the end.
enum class Query : std::uint8_t {
  validate = 0,
  set = 1,
  compare_set = 2,
  get = 3,
  add = 4,
  wait = 6,
  delete_key = 8,
  multi_get = 10,
};

constexpr std::uint32_t kMagic = 0x3C85F7CE;
constexpr char kStopWaiting = 0;
constexpr auto kNotAStore = "the program listening there is not a c10d store";

/// Appends a field in c10d's format: a number in native byte order, or a text after its length.
template <typename Field>
void put(std::string& bytes, const Field& field) {
  if constexpr (std::is_convertible_v<Field, std::string_view>) {
    const std::string_view text = field;
    put(bytes, std::uint64_t{text.size()});
    bytes += text;
  } else {
    bytes.append(reinterpret_cast<const char*>(&field), sizeof field);
  }
}

template <typename Number>
Number take(std::string_view bytes) {
  Number number{};
  bytes.copy(reinterpret_cast<char*>(&number), sizeof number);
  return number;
}

}  // namespace

class StoreClient::Connection : public std::enable_shared_from_this<Connection> {
 public:
  /// Pass this to `expect` for a reply that starts with its own length.
  static constexpr std::size_t kAnySize = 0;

  Connection(asio::io_context& io, OnLoss on_loss) : socket_(io), on_loss_(std::move(on_loss)) {}

  void open(const asio::ip::tcp::endpoint& store) {
    // Open the socket by hand with SOCK_CLOEXEC. One that asio opens would leak into every rank.
    socket_.assign(store.protocol(),
                   checked(socket(store.protocol().family(), SOCK_STREAM | SOCK_CLOEXEC, 0),
                           "cannot open a socket"));
    socket_.async_connect(store, guarded([this, store] { connected(store); }));
  }

  void close() {
    closed_ = true;
    asio::error_code ignored;
    socket_.close(ignored);  // NOLINT(bugprone-unused-return-value)
  }

  template <typename... Fields>
  void send(const Fields&... fields) {
    (put(unsent_, fields), ...);
    flush();
  }

  // Only `unsent_` is left to send: asio has written `sending_`, unless the socket's buffer is
  // full.
  void flush_at_exit() {
    ::send(socket_.native_handle(), unsent_.data(), unsent_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  }

  void expect(std::size_t size, OnValue then) { expected_.push_back({size, std::move(then)}); }

  void lose(const std::string& cause) {
    close();
    on_loss_(cause);
  }

  int local_port = 0;

 private:
  struct PendingReply {
    std::size_t size;
    OnValue then;
  };

  /// A completion handler for asio. It keeps the connection alive, reports an error as a loss, and
  /// otherwise calls `step` with the operation's results.
  template <typename Step>
  struct Guarded {
    std::shared_ptr<Connection> self;
    Step step;

    template <typename... Results>
    void operator()(const asio::error_code& error, Results... results) {
      if (self->closed_) return;
      if (!error) return step(results...);
      self->lose(error == asio::error::eof ? "the connection was closed"
                                           : text::lower(error.message()));
    }
  };

  template <typename Step>
  Guarded<Step> guarded(Step step) {
    return {shared_from_this(), std::move(step)};
  }

  void connected(const asio::ip::tcp::endpoint& store) {
    asio::error_code error;
    const auto local = socket_.local_endpoint(error);
    // Treat a socket that is connected to itself as refused. That can happen when it connects to a
    // local ephemeral port on which nothing listens, and is given that same port.
    const bool to_itself = local == store;
    if (to_itself) forgo_lingering();
    if (error || to_itself) return lose("connection refused");
    // NOLINTNEXTLINE(bugprone-unused-return-value): without it the store is only slower.
    socket_.set_option(asio::ip::tcp::no_delay(true), error);
    local_port = local.port();
    flush();
    read();
  }

  /// Makes `close` free the port at once, so that the store can still listen on it.
  void forgo_lingering() {
    const linger none{1, 0};
    setsockopt(socket_.native_handle(), SOL_SOCKET, SO_LINGER, &none, sizeof none);
  }

  void flush() {
    if (closed_ || local_port == 0 || !sending_.empty() || unsent_.empty()) return;
    sending_.swap(unsent_);
    asio::async_write(socket_, asio::buffer(sending_), guarded([this](std::size_t) {
                        sending_.clear();
                        flush();
                      }));
  }

  void read() {
    socket_.async_read_some(asio::buffer(chunk_), guarded([this](std::size_t size) {
                              received_.append(chunk_.data(), size);
                              deliver();
                              if (!closed_) read();
                            }));
  }

  void deliver() {
    std::string_view rest = received_;
    while (!closed_ && !rest.empty()) {
      if (expected_.empty()) return lose(kNotAStore);
      std::uint64_t size = expected_.front().size;
      const std::size_t header = size == kAnySize ? sizeof size : 0;
      if (rest.size() < header) break;
      if (header > 0) size = take<std::uint64_t>(rest);
      if (size > kLargestValue) return lose("it sent a value that is too large");
      if (rest.size() < header + size) break;

      const OnValue then = std::move(expected_.front().then);
      expected_.pop_front();
      if (then) then(rest.substr(header, size));
      rest.remove_prefix(header + size);
    }
    received_.erase(0, received_.size() - rest.size());
  }

  asio::ip::tcp::socket socket_;
  OnLoss on_loss_;
  bool closed_ = false;
  std::string unsent_;
  std::string sending_;
  std::array<char, 16 << 10> chunk_{};
  std::string received_;
  std::deque<PendingReply> expected_;
};

StoreClient::StoreClient(asio::io_context& io, const std::string& address, int port, OnLoss on_loss)
    : connection_(std::make_shared<Connection>(io, std::move(on_loss))) {
  connection_->send(Query::validate, kMagic);
  connection_->open({asio::ip::make_address(address), static_cast<std::uint16_t>(port)});
}

StoreClient::~StoreClient() { connection_->close(); }

int StoreClient::local_port() const { return connection_->local_port; }

void StoreClient::set(std::string_view key, std::string_view value) {
  connection_->send(Query::set, key, value);
}

void StoreClient::create(std::string_view key, std::string_view value, OnValue then) {
  connection_->send(Query::compare_set, key, std::string_view(), value);
  connection_->expect(Connection::kAnySize, std::move(then));
}

void StoreClient::replace(std::string_view key, std::string_view expected, std::string_view value) {
  connection_->send(Query::compare_set, key, expected, value);
  connection_->expect(Connection::kAnySize, nullptr);
}

void StoreClient::flush_at_exit() { connection_->flush_at_exit(); }

void StoreClient::add(std::string_view key, std::int64_t amount,
                      std::function<void(std::int64_t)> then) {
  connection_->send(Query::add, key, amount);
  connection_->expect(sizeof amount, [then = std::move(then)](std::string_view sum) {
    if (then) then(take<std::int64_t>(sum));
  });
}

void StoreClient::erase(std::string_view key) {
  connection_->send(Query::delete_key, key);
  connection_->expect(sizeof(std::int64_t), nullptr);
}

void StoreClient::get(std::string_view key, OnValue then) {
  connection_->send(Query::get, key);
  connection_->expect(Connection::kAnySize, std::move(then));
}

void StoreClient::get(const text::Strings& keys, std::function<void(const text::Strings&)> then) {
  connection_->send(Query::multi_get, std::uint64_t{keys.size()});
  const auto values = std::make_shared<text::Strings>();
  const OnValue collect = [values, count = keys.size(),
                           then = std::move(then)](std::string_view value) {
    values->emplace_back(value);
    if (values->size() == count) then(*values);
  };
  for (const std::string& key : keys) {
    connection_->send(key);
    connection_->expect(Connection::kAnySize, collect);
  }
}

void StoreClient::await(const std::string& key, OnValue then) {
  connection_->send(Query::wait, std::uint64_t{1}, key);
  connection_->expect(1, [this, key, then = std::move(then)](std::string_view status) {
    if (status.front() != kStopWaiting) return connection_->lose(kNotAStore);
    get(key, then);
  });
}

}  // namespace accel::rendezvous
