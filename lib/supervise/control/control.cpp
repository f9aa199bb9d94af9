#include "supervise/control/control.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include <fmt/format.h>

#include "base/text.hpp"

namespace accel::supervise {
namespace {

constexpr std::size_t kLongestQuestion = 1024;
constexpr std::size_t kLongestAnswer = 256 << 20;
constexpr std::size_t kLongestText = 2 << 20;
constexpr std::size_t kMostClients = 32;
constexpr double kLongestVisit = 15;

std::string name_prefix() { return fmt::format("accel-job-{}-", geteuid()); }

}  // namespace

std::string ControlAddress::name() const { return fmt::format("{}{}-{}", name_prefix(), id, pid); }

std::vector<ControlAddress> find_control_sockets() {
  std::vector<ControlAddress> found;
  for (const std::string& name : abstract_listeners(name_prefix())) {
    const text::Strings parts = text::split(name.substr(name_prefix().size()), "-");
    const auto pid = parts.size() == 2 ? text::to_integer(parts[1]) : std::nullopt;
    // Anybody can take a name.
    if (pid && connect_abstract(name))
      found.push_back({text::printable(parts[0]), static_cast<int>(*pid)});
  }
  std::ranges::sort(found, {}, &ControlAddress::pid);
  return found;
}

std::optional<analysis::Answer> ask_job(const ControlAddress& address,
                                        const analysis::Question& question) {
  const bool brief = question.topic == analysis::Question::Topic::summary;
  const double deadline = now() + (brief ? 1 : question.patience() + 3);
  const Fd socket = connect_abstract(address.name());
  const std::string line = message::encode(question) + "\n";
  if (!socket || send(socket.get(), line.data(), line.size(), MSG_NOSIGNAL) < 0)
    return std::nullopt;
  std::string bytes;
  std::array<char, 64 << 10> chunk;
  for (ssize_t got = -1; got != 0;) {
    if (now() > deadline || bytes.size() > kLongestAnswer) return std::nullopt;
    pollfd readable{socket.get(), POLLIN};
    if (poll(&readable, 1, 100) <= 0) continue;
    got = read(socket.get(), chunk.data(), chunk.size());
    if (got < 0) return std::nullopt;
    bytes.append(chunk.data(), got);
  }
  return message::decode<analysis::Answer>(bytes, kLongestText);
}

struct ControlServer::Client {
  Watch socket;
  Timer deadline;
  std::string bytes;  ///< The question so far, and then the answer.
  std::size_t sent = 0;
};

ControlServer::ControlServer(asio::io_context& io, const ControlAddress& address, Handler handler)
    : io_(io),
      handler_(std::move(handler)),
      listener_(io, address.name(), [this](Fd socket, pid_t) { welcome(std::move(socket)); }) {}

// A client's callbacks hold it weakly, so taking it off the list ends all that concerns it.
void ControlServer::welcome(Fd socket) {
  if (clients_.size() == kMostClients) clients_.pop_front();
  const auto client = std::make_shared<Client>(Watch(io_, std::move(socket)), Timer(io_));
  clients_.push_back(client);
  client->deadline.start(kLongestVisit,
                         [this, weak = std::weak_ptr(client)] { clients_.remove(weak.lock()); });
  read_question(client);
}

void ControlServer::read_question(const std::shared_ptr<Client>& client) {
  std::array<char, kLongestQuestion> chunk;
  const ssize_t got = read(client->socket.fd(), chunk.data(), chunk.size() - client->bytes.size());
  if (got == 0 || (got < 0 && errno != EAGAIN)) return void(clients_.remove(client));
  client->bytes.append(chunk.data(), std::max<ssize_t>(got, 0));
  const std::weak_ptr weak = client;
  if (!client->bytes.ends_with('\n')) {
    return client->socket.when_readable([this, weak] { read_question(weak.lock()); });
  }
  const auto question = message::decode<analysis::Question>(client->bytes);
  if (!question) return void(clients_.remove(client));
  handler_(*question, [this, weak](const analysis::Answer& answer) {
    const auto waiting = weak.lock();
    if (!waiting) return;
    waiting->bytes = message::encode(answer);
    write_answer(waiting);
  });
}

void ControlServer::write_answer(const std::shared_ptr<Client>& client) {
  const std::string_view rest = std::string_view(client->bytes).substr(client->sent);
  const ssize_t sent = send(client->socket.fd(), rest.data(), rest.size(), MSG_NOSIGNAL);
  if (sent == std::ssize(rest) || (sent < 0 && errno != EAGAIN))
    return void(clients_.remove(client));
  client->sent += std::max<ssize_t>(sent, 0);
  client->socket.when_writable([this, weak = std::weak_ptr(client)] { write_answer(weak.lock()); });
}

}  // namespace accel::supervise
