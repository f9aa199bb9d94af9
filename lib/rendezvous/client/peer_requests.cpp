#include "rendezvous/client/peer_requests.hpp"

#include <set>

#include "rendezvous/store/keys.hpp"

namespace accel::rendezvous {
namespace {

/// The store cannot be asked for a key that may be missing. So the asking launcher reads a key by
/// trying to create it with this value, which gives the existing value if there is one.
constexpr std::string_view kNothingYet = "?";
constexpr double kPollInterval = 0.01;

}  // namespace

struct PeerRequests::OpenRequest {
  protocol::OnMachineReplies then;
  Timer deadline;
  Timer next_poll;
  std::string id = text::random_token();
  std::set<int> missing;  ///< The indexes of the launchers that have not replied yet.
  std::vector<protocol::MachineReply> replies;
};

PeerRequests::PeerRequests(asio::io_context& io, std::optional<Link>& link)
    : io_(io), link_(link) {}

void PeerRequests::begin(const Round& round, std::optional<int> index, const std::string& host) {
  while (!open_.empty()) finish(std::shared_ptr(open_.front()));
  attempt_ = round.attempt;
  index_ = index.value_or(-1);
  hosts_.assign(round.launchers, "");
  if (index) link_->writer().set(key::host(attempt_, index_), host);
}

void PeerRequests::ask(const protocol::Envelope& request, double timeout,
                       protocol::OnMachineReplies then) {
  const auto open = std::make_shared<OpenRequest>(std::move(then), Timer(io_), Timer(io_));
  open_.push_back(open);
  for (int other = 0; other < std::ssize(hosts_); ++other) {
    if (other == index_) continue;
    open->missing.insert(other);
    if (!hosts_[other].empty()) continue;
    link_->writer().create(key::host(attempt_, other), kNothingYet,
                           [this, other, attempt = attempt_](std::string_view host) {
                             if (host != kNothingYet && attempt == attempt_)
                               hosts_[other] = text::printable(host.substr(0, 255));
                           });
  }
  link_->post(PeerRequest{request, open->id, index_});
  open->deadline.start(timeout, [this, weak = std::weak_ptr(open)] { finish(weak.lock()); });
  poll(open);
}

void PeerRequests::reply(const PeerRequest& request, const protocol::Json& body) {
  const std::string bytes = protocol::encode({std::string(protocol::kReply), 0, body});
  if (!link_ || bytes.size() > StoreClient::kLargestValue) return;
  // Use `replace`, which writes only a key that exists. If the asking launcher has stopped waiting,
  // it has erased the key, and the reply must not bring the key back.
  link_->writer().replace(key::reply(request.id, index_), kNothingYet, bytes);
}

void PeerRequests::poll(const std::shared_ptr<OpenRequest>& open) {
  if (!link_ || open->missing.empty()) return finish(open);
  const std::weak_ptr weak = open;
  for (const int other : open->missing) {
    const bool is_last = other == *open->missing.rbegin();
    const auto read = [=, this](std::string_view bytes) {
      const auto still_open = weak.lock();
      if (!still_open) return;
      if (bytes != kNothingYet) {
        still_open->missing.erase(other);
        still_open->replies.push_back(
            {hosts_[other], protocol::decode(bytes).value_or(protocol::Envelope{}).body});
      }
      if (!is_last) return;
      still_open->next_poll.start(still_open->missing.empty() ? 0 : kPollInterval,
                                  [=, this] { poll(weak.lock()); });
    };
    link_->writer().create(key::reply(open->id, other), kNothingYet, read);
  }
}

void PeerRequests::finish(const std::shared_ptr<OpenRequest>& open) {
  for (const int other : open->missing) {
    open->replies.push_back(
        {hosts_[other].empty() ? "machine " + std::to_string(other) : hosts_[other]});
  }
  for (int other = 0; link_ && other < std::ssize(hosts_); ++other) {
    link_->writer().erase(key::reply(open->id, other));
  }
  open_.remove(open);
  open->then(open->replies);
}

}  // namespace accel::rendezvous
