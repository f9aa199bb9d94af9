#include "rendezvous/hub.hpp"

#include <algorithm>
#include <utility>

namespace accel::rendezvous {
namespace {

/// Fills a slot of the inbox whose ticket's holder is too slow, or dead.
constexpr std::string_view kSkipped = "skipped";
constexpr double kLongestStall = 1;

}  // namespace

Hub::Hub(asio::io_context& io, Children& children, Command store, Venue venue, const Owner& owner,
         std::function<void(const Error&)> on_death)
    : address_(venue.address),
      port_(venue.port),
      tick_(std::min(0.25, owner.heartbeat_timeout / 16)),
      host_(children, std::move(store), std::move(venue), std::move(on_death)),
      // Losing these connections means that the host has died, which says more.
      reader_(std::in_place, io, address_, port_, [](const std::string&) {}),
      writer_(std::in_place, io, address_, port_, [](const std::string&) {}),
      coordinator_(owner.hello, owner.token, owner.heartbeat_timeout,
                   [this](const std::string& key, const Message& message) {
                     writer_->set(key, encode({message}));
                   }),
      ticker_(io),
      closing_(io) {
  read_inbox();
  tick();
}

void Hub::close(double patience, std::function<void()> done) {
  on_closed_ = std::move(done);
  closing_.start(host_.running() ? patience : 0, [this] { shut(); });
  close_if_deserted();
}

void Hub::read_inbox() {
  reader_->await(key::inbox(next_ticket_), [this](std::string_view bytes) {
    // The mark of a skipped slot stays, for its late holder to find.
    if (bytes != kSkipped) reader_->erase(key::inbox(next_ticket_));
    ++next_ticket_;
    if (const auto letter = decode(bytes)) {
      if (const auto* beat = std::get_if<Beat>(&letter->message)) watch(letter->from, *beat);
      coordinator_.receive(*letter);
    }
    read_inbox();
    close_if_deserted();
  });
}

// The coordinator's clock counts ticks on which the store answered and old letters were read. So
// nobody is blamed for a store that is starting, a busy host, or a job that was suspended whole.
void Hub::tick() {
  report_closed_connections();
  writer_->add(key::kPulse, 1, nullptr);
  writer_->add(key::kTickets, 0, [this](std::int64_t tickets) {
    stalled_ += tick_;
    if (next_ticket_ > tickets_) {
      stalled_ = 0;
      coordinator_.pass(tick_);
    } else if (stalled_ >= kLongestStall) {
      stalled_ = 0;
      skip_unused_tickets();
    }
    tickets_ = tickets;
    ticker_.start(tick_, [this] { tick(); });
    close_if_deserted();
  });
}

// The store tells nobody when a client goes, but its kernel does. A connection that it does not
// know by the launcher's description, as through NAT, is left to the heartbeat.
void Hub::watch(const std::string& token, const Beat& beat) {
  if (watched_.contains(token)) return;
  Connection connection{beat.dialled, port_, beat.address, beat.port};
  if (is_established(connection) == true) watched_.emplace(token, std::move(connection));
}

void Hub::report_closed_connections() {
  std::erase_if(watched_, [this](const auto& entry) {
    if (is_established(entry.second) != false) return false;
    // Through the inbox, this comes after the goodbye of a launcher that left in order.
    writer_->add(key::kTickets, 1,
                 [this, letter = encode({Vanished{}, entry.first})](std::int64_t ticket) {
                   writer_->create(key::inbox(ticket), letter, nullptr);
                 });
    return true;
  });
}

void Hub::skip_unused_tickets() {
  constexpr std::int64_t kMostAtOnce = 1024;
  const std::int64_t last = std::min(tickets_, next_ticket_ + kMostAtOnce);
  for (std::int64_t ticket = next_ticket_; ticket <= last; ++ticket) {
    writer_->create(key::inbox(ticket), kSkipped, nullptr);
  }
}

void Hub::close_if_deserted() {
  if (on_closed_ && coordinator_.deserted()) shut();
}

void Hub::shut() {
  reader_.reset();
  writer_.reset();
  ticker_.cancel();
  closing_.cancel();
  host_.stop(std::exchange(on_closed_, nullptr));
}

}  // namespace accel::rendezvous
