#include "rendezvous/client/inquiries.hpp"

#include <set>

namespace accel::rendezvous {
namespace {

/// The store cannot be asked for a key that may be missing, so the asker creates it with this.
constexpr std::string_view kNothingYet = "?";

}  // namespace

struct Inquiries::Inquiry {
  protocol::OnMachineReplies then;
  Timer deadline;
  Timer next_poll;
  std::string token = text::random_token();
  std::set<int> missing;
  std::vector<protocol::MachineReply> answers;
};

Inquiries::Inquiries(asio::io_context& io, std::optional<Link>& link) : io_(io), link_(link) {}

void Inquiries::begin(const Round& round, std::optional<int> seat, const std::string& host) {
  while (!open_.empty()) finish(std::shared_ptr(open_.front()));
  attempt_ = round.attempt;
  index_ = seat.value_or(-1);
  hosts_.assign(round.launchers, "");
  if (seat) link_->writer().set(key::host(attempt_, index_), host);
}

void Inquiries::ask(const protocol::Envelope& request, double timeout,
                    protocol::OnMachineReplies then) {
  const auto inquiry = std::make_shared<Inquiry>(std::move(then), Timer(io_), Timer(io_));
  open_.push_back(inquiry);
  for (int other = 0; other < std::ssize(hosts_); ++other) {
    if (other == index_) continue;
    inquiry->missing.insert(other);
    if (!hosts_[other].empty()) continue;
    link_->writer().create(key::host(attempt_, other), kNothingYet,
                           [this, other, attempt = attempt_](std::string_view host) {
                             if (host != kNothingYet && attempt == attempt_)
                               hosts_[other] = text::printable(host.substr(0, 255));
                           });
  }
  link_->post(Question{request, inquiry->token, index_});
  inquiry->deadline.start(timeout, [this, weak = std::weak_ptr(inquiry)] { finish(weak.lock()); });
  poll(inquiry);
}

void Inquiries::answer(const Question& asked, const protocol::Json& body) {
  const std::string answer = protocol::encode({std::string(protocol::kReply), 0, body});
  if (link_ && answer.size() <= StoreClient::kLargestValue) {
    // An asker that has stopped waiting has erased the key, which must not come back.
    link_->writer().replace(key::reply(asked.token, index_), kNothingYet, answer);
  }
}

void Inquiries::poll(const std::shared_ptr<Inquiry>& inquiry) {
  if (!link_ || inquiry->missing.empty()) return finish(inquiry);
  const std::weak_ptr weak = inquiry;
  for (const int other : inquiry->missing) {
    const bool last = other == *inquiry->missing.rbegin();
    link_->writer().create(
        key::reply(inquiry->token, other), kNothingYet, [=, this](std::string_view bytes) {
          const auto self = weak.lock();
          if (!self) return;
          if (bytes != kNothingYet) {
            self->missing.erase(other);
            self->answers.push_back(
                {hosts_[other], protocol::decode(bytes).value_or(protocol::Envelope{}).body});
          }
          if (last)
            self->next_poll.start(self->missing.empty() ? 0 : 0.01,
                                  [=, this] { poll(weak.lock()); });
        });
  }
}

void Inquiries::finish(const std::shared_ptr<Inquiry>& inquiry) {
  for (const int other : inquiry->missing) {
    inquiry->answers.push_back(
        {hosts_[other].empty() ? "machine " + std::to_string(other) : hosts_[other]});
  }
  for (int other = 0; link_ && other < std::ssize(hosts_); ++other) {
    link_->writer().erase(key::reply(inquiry->token, other));
  }
  open_.remove(inquiry);
  inquiry->then(inquiry->answers);
}

}  // namespace accel::rendezvous
