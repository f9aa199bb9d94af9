#include "rendezvous/store/store_host.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include <fmt/format.h>

#include "base/unix_socket.hpp"
#include "host/programs.hpp"
#include "rendezvous/store/keys.hpp"

namespace accel::rendezvous {
namespace {

/// Written into a numbered slot of the coordinator's inbox if the launcher that reserved the slot
/// is dead or too slow to fill it, so that the messages after it can be read.
constexpr std::string_view kSkipped = "skipped";
constexpr std::string_view kNotKilled = "no";
constexpr double kLongestStall = 1;
constexpr auto kRemedy =
    "The rendezvous needs PyTorch's store: install accel-store, or name a Python that has torch "
    "with --python";

/// True if a process on this machine holds the abstract socket name.
bool is_held(const std::string& name) { return !name.empty() && !bind_abstract(name); }

}  // namespace

StoreCommand store_command(const host::Host& host, const std::string& python) {
  StoreCommand command{{.environment = host.environment}};
  if (const auto native = host::find_helper(host, "accel-store")) {
    command.argv = {*native};
  } else if (const auto interpreter = host::find_python(host, python)) {
    command.argv = {*interpreter, host::python_file(host, "store.py")};
    command.environment["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0";
    command.is_python = true;
  } else {
    throw Error(fmt::format("found neither accel-store nor Python. {}", kRemedy));
  }
  return command;
}

StoreHost::StoreHost(asio::io_context& io, Children& children, Command command, Socket socket,
                     const Join& own, const std::string& token, double heartbeat_timeout,
                     std::optional<AttemptFile> attempt_file,
                     std::function<void(const Error&)> on_death)
    : children_(children),
      command_(std::move(command)),
      listener_(std::make_shared<Fd>(std::move(socket.listener))),
      on_death_(std::move(on_death)),
      address_(socket.address),
      port_(socket.port),
      tick_(std::min(0.25, heartbeat_timeout / 16)),
      output_(memfd_create("accel-store", MFD_CLOEXEC)),
      // Ignore the loss of these connections: it means that the store died, which `on_death`
      // reports.
      reader_(std::in_place, io, address_, port_, [](const std::string&) {}),
      writer_(std::in_place, io, address_, port_, [](const std::string&) {}),
      attempt_file_(std::move(attempt_file)),
      coordinator_(own, token, heartbeat_timeout, std::bind_front(&StoreHost::put, this),
                   std::bind_front(&StoreHost::has_closed, this),
                   attempt_file_ ? attempt_file_->read() : std::nullopt),
      ticker_(io),
      closing_(io) {
  read_inbox();
  tick();
}

std::function<void(const Spawner&)> StoreHost::starter() {
  return [this, wanted = std::weak_ptr(listener_)](const Spawner& spawner) {
    if (!wanted.expired()) start(spawner);
  };
}

void StoreHost::start(const Spawner& spawner) {
  const std::shared_ptr<Fd> listener = std::move(listener_);
  command_.descriptors = {-1, output_.get(), output_.get(), listener->get()};
  command_.argv.insert(command_.argv.end(), {"3", address_, std::to_string(port_)});
  const auto exited = [this](ExitStatus status) {
    pid_ = 0;
    writer_ ? on_death_(death(command_.argv.front(), status)) : shut();
  };
  try {
    pid_ = children_.start(command_, exited, spawner);
  } catch (const std::exception& error) {
    ticker_.start(0,
                  [this, death = Error(error.what(), exit_code_of(error))] { on_death_(death); });
  }
}

StoreHost::~StoreHost() {
  if (pid_ == 0) return;
  kill(-pid_, SIGKILL);
  children_.forget(pid_);
}

Error StoreHost::death(const std::string& program, const ExitStatus& status) const {
  const std::string what = fmt::format("the process that hosts the rendezvous store, {}, {}",
                                       program, status.describe());
  // The other machines lose the store too and exit with kExitTimeout, so this one does the same.
  if (status.signal != 0)
    return Error(what + ", so this machine has lost contact with the others", kExitTimeout);
  const auto said = read_file(fmt::format("/proc/self/fd/{}", output_.get()));
  return Error(fmt::format("{}: {}\n{}", what, text::last_line(said.value_or("")), kRemedy));
}

void StoreHost::close(double timeout, std::function<void()> done) {
  on_closed_ = std::move(done);
  closing_.start(pid_ != 0 ? timeout : 0, [this] { shut(); });
  close_if_deserted();
}

void StoreHost::put(const std::string& key, const StoreBody& body) {
  // Record a new attempt in the AttemptFile first, before any launcher can learn that it is to
  // start its ranks.
  const auto* started = std::get_if<RoundStarted>(&body);
  if (started && attempt_file_) attempt_file_->update(started->round);
  writer_->set(key, to_store({body}));
}

void StoreHost::read_inbox() {
  reader_->await(key::inbox(next_ticket_), [this](std::string_view bytes) {
    // Erase the message, but leave a kSkipped mark in place, so that the late launcher which
    // reserved this slot sees it and sends its message again in a new slot.
    if (bytes != kSkipped) reader_->erase(key::inbox(next_ticket_));
    ++next_ticket_;
    if (const auto message = from_store(bytes)) {
      if (const auto* keep_alive = std::get_if<KeepAlive>(&message->body))
        watch(message->from, *keep_alive);
      if (std::holds_alternative<Disconnected>(message->body)) closed_.erase(message->from);
      coordinator_.receive(*message);
    }
    read_inbox();
    close_if_deserted();
  });
}

// The coordinator's clock advances only if the store has answered, and all messages from before the
// last tick have been read. So no launcher counts as silent merely because the store is starting,
// this machine is busy, or the whole job was suspended.
void StoreHost::tick() {
  report_closed_connections();
  for (const std::string& key : coordinator_.take_obsolete_keys()) writer_->erase(key);
  if (attempt_file_) attempt_file_->update(coordinator_.unfinished());
  writer_->add(key::kCoordinatorTicks, 1, nullptr);
  writer_->add(key::kTickets, 0, [this](std::int64_t tickets) {
    stalled_ += tick_;
    if (next_ticket_ > tickets_) {
      stalled_ = 0;
      coordinator_.advance(tick_);
    } else if (stalled_ >= kLongestStall) {
      stalled_ = 0;
      skip_unused_tickets();
    }
    tickets_ = tickets;
    ticker_.start(tick_, [this] { tick(); });
    close_if_deserted();
  });
}

// The store does not report that a client has gone, but this machine's kernel can be asked whether
// a connection is open. If the kernel does not know the connection by the addresses that the
// launcher gives, as happens behind NAT, only the heartbeat timeout can detect the loss.
void StoreHost::watch(const std::string& token, const KeepAlive& keep_alive) {
  if (watched_.contains(token)) return;
  Connection connection{keep_alive.store_address, port_, keep_alive.address, keep_alive.port};
  if (is_established(connection) != true) return;
  watched_[token] = {std::move(connection),
                     is_held(keep_alive.liveness_socket) ? keep_alive.liveness_socket : ""};
}

bool StoreHost::has_closed(const std::string& token) const {
  const auto found = watched_.find(token);
  return closed_.contains(token) ||
         (found != watched_.end() && is_established(found->second.connection) == false);
}

void StoreHost::report_closed_connections() {
  std::erase_if(watched_, [this](const auto& entry) {
    const auto& [connection, liveness_socket] = entry.second;
    if (is_established(connection) != false) return false;
    const std::string token = entry.first;
    closed_.insert(token);
    // A closed connection does not prove that the ranks have ended. The launcher's death does,
    // because the ranks die with their launcher.
    const bool died_here = !liveness_socket.empty() && !is_held(liveness_socket);
    writer_->create(key::killed(token), kNotKilled, [=, this](std::string_view killed) {
      writer_->erase(key::killed(token));
      post_disconnected(token, died_here || killed != kNotKilled);
    });
    return true;
  });
}

// Tells the coordinator that a launcher's connection has closed. The message is queued in the store
// like the launcher's own, so that it comes after any Leave that the launcher sent.
void StoreHost::post_disconnected(const std::string& token, bool ranks_ended) {
  writer_->add(key::kTickets, 1,
               [this, message = to_store({Disconnected{ranks_ended}, token})](std::int64_t ticket) {
                 writer_->create(key::inbox(ticket), message, nullptr);
               });
}

void StoreHost::skip_unused_tickets() {
  constexpr std::int64_t kMostAtOnce = 1024;
  const std::int64_t last = std::min(tickets_, next_ticket_ + kMostAtOnce);
  for (std::int64_t ticket = next_ticket_; ticket <= last; ++ticket) {
    writer_->create(key::inbox(ticket), kSkipped, nullptr);
  }
}

void StoreHost::close_if_deserted() {
  if (on_closed_ && coordinator_.deserted()) shut();
}

void StoreHost::shut() {
  if (attempt_file_) attempt_file_->update(coordinator_.unfinished());
  listener_.reset();
  reader_.reset();
  writer_.reset();
  ticker_.cancel();
  closing_.cancel();
  // The port is free only once the process has ended. So if the process still runs, `on_closed_`
  // waits for its exit, which calls this method again.
  pid_ != 0 ? void(kill(-pid_, SIGKILL)) : std::exchange(on_closed_, nullptr)();
}

}  // namespace accel::rendezvous
