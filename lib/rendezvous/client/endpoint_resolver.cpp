#include "rendezvous/client/endpoint_resolver.hpp"

#include <algorithm>

#include "rendezvous/store/keys.hpp"

namespace accel::rendezvous {
namespace {

constexpr double kConnectTimeout = 3;
/// The seconds to wait for the store's first answer once connected. It is long because a store that
/// runs in Python accepts connections at once, but answers only after importing torch.
constexpr double kGreetingTimeout = 30;

std::string short_name(const std::string& name) {
  return text::lower(name.substr(0, name.find('.')));
}

}  // namespace

EndpointResolver::EndpointResolver(asio::io_context& io, std::string name, int port, Choose choose,
                                   OnFound on_found)
    : io_(io),
      name_(std::move(name)),
      port_(port),
      choose_(std::move(choose)),
      on_found_(std::move(on_found)),
      timer_(io) {}

void EndpointResolver::look() {
  timer_.start(pause_, [this] {
    resolver_.emplace(io_).resolve(name_, [this](const text::Strings& resolved) {
      if (resolved.empty()) obstacle_ = "the name does not resolve";
      untried_ = choose_ ? choose_(resolved) : resolved;
      if (resolver_) try_next_address();
    });
  });
  // Retries are quick at first, for machines that start together, and then slow to one a second.
  pause_ = std::min(pause_ * 1.1 + 0.005, 1.0);
}

void EndpointResolver::stop() {
  resolver_.reset();
  client_.reset();
  timer_.cancel();
  pause_ = 0;
}

void EndpointResolver::try_next_address() {
  if (untried_.empty()) return look();
  const std::string address = untried_.front();
  untried_.erase(untried_.begin());

  client_.emplace(io_, address, port_,
                  [this](const std::string& cause) { give_up_on_address(cause); });
  client_->await(key::kGreeting, [this, address](std::string_view bytes) {
    // If the greeting is unreadable, report version 0. Only accel sets this key, so the value most
    // likely comes from a release that encodes messages differently, as 0.2 does.
    const Greeting greeting = from_store_as<Greeting>(bytes).value_or(
        Greeting{.name = "the launcher at " + endpoint_text(address, port_)});
    stop();
    // Set the reason that the user sees if this launcher's request to join is never answered.
    obstacle_ = "the store there is busy with another job, or its launcher is frozen";
    on_found_(address, greeting);
  });
  timer_.start(kConnectTimeout, [this] {
    if (client_->local_port() == 0) return give_up_on_address("no answer; is there a firewall?");
    obstacle_ = "the port is open but silent; its launcher may be busy, or another program has it";
    timer_.start(kGreetingTimeout, [this] { give_up_on_address(obstacle_); });
  });
}

void EndpointResolver::give_up_on_address(const std::string& obstacle) {
  obstacle_ = obstacle;
  client_.reset();
  try_next_address();
}

std::optional<std::string> own_address(const std::string& name, const text::Strings& resolved,
                                       const std::string& host_name) {
  text::Strings local;
  std::ranges::copy_if(resolved, std::back_inserter(local), is_local);
  if (const auto outward = std::ranges::find_if_not(local, is_loopback); outward != local.end()) {
    return *outward;
  }
  if (!local.empty() && (is_address(name) || short_name(name) == "localhost")) return local.front();
  // The name is this machine's own, but resolves here to loopback or to nothing. Other machines may
  // resolve it to any of this machine's addresses.
  if (!local.empty() || (resolved.empty() && short_name(name) == short_name(host_name))) {
    return kEveryAddress;
  }
  return std::nullopt;
}

}  // namespace accel::rendezvous
