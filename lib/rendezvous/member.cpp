#include "rendezvous/member.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "rendezvous/roster.hpp"

namespace accel::rendezvous {
namespace {

constexpr double kGoodbyeTimeout = 2;
constexpr double kLongestLinger = 10;
/// A port that the last job's store is just giving up is free within this many tries.
constexpr int kMostBusyRounds = 8;
constexpr auto kGarbled = "it sent something that accel cannot read";

Hello introduce(const plan::JobSpec& job, const host::Host& host) {
  const plan::ClusterSpec& cluster = job.cluster;
  Hello hello{.run_id = cluster.run_id,
              .host_name = host.name,
              .launchers = cluster.launchers,
              .index = cluster.index,
              .on_arrival = cluster.on_arrival,
              .shares_machine = cluster.local_world_size.has_value(),
              .local_ranks = job.local_ranks,
              .total_ranks = cluster.total_ranks,
              .common = cluster.common};
  hello.common["the kind of device"] = job.devices.label;
  // As the others will read it.
  return decode_as<Hello>(encode({hello})).value();
}

}  // namespace

Member::Member(asio::io_context& io, Children& children, const plan::JobSpec& job,
               const host::Host& host, Listener& listener)
    : io_(io),
      children_(children),
      listener_(listener),
      host_(host),
      cluster_(job.cluster),
      hello_(introduce(job, host)),
      resolver_(io),
      finder_(io, cluster_.address, cluster_.port, std::bind_front(&Member::host_if_ours, this),
              std::bind_front(&Member::join, this)),
      deadline_(io),
      reminder_(io) {
  // The job's own PYTHONPATH may be how its Python finds torch.
  for (const auto& [name, value] : job.variables) host_.environment[name] = value;
}

void Member::meet(int attempt) {
  attempt_ = attempt;
  asked_at_ = std::chrono::steady_clock::now();
  port_ = reserve_port(0).value();
  if (stage_ == Stage::finding) return start_looking();
  if (stage_ != Stage::between) return;
  stage_ = Stage::meeting;
  if (loss_) return deadline_.start(0, [this] { break_with(*loss_); });
  post_ready();
}

void Member::announce(const std::string& notice) {
  if (stage_ == Stage::running) link_->post(Notice{index_, notice.substr(0, kLargestMessage)});
}

void Member::conclude(const std::string& outcome) {
  if (stage_ != Stage::running) return;
  link_->writer().set(key::outcome(attempt_, index_), outcome.substr(0, kLargestMessage));
  link_->post(Concluded{});
}

void Member::leave(const Error& why, std::function<void()> done) {
  on_left_ = std::move(done);
  if (stage_ != Stage::over) say_goodbye(why);
  if (!link_) deadline_.start(0, [this] { finish_leaving(); });
}

void Member::await_admission() {
  stage_ = Stage::finding;
  deadline_.start(cluster_.join_timeout, [this] {
    break_with(Error(awaited() + "; gave up at --rdzv_timeout", kExitTimeout));
  });
  remind(4);
}

void Member::start_looking() {
  await_admission();
  if (cluster_.local_address.empty()) return finder_.look();
  resolver_.resolve(cluster_.local_address, [this](const text::Strings& resolved) {
    if (stage_ != Stage::finding) return;
    if (resolved.empty()) {
      return break_with(Error(fmt::format("local_addr '{}' does not resolve; give an IP address",
                                          cluster_.local_address)));
    }
    const auto outward = std::ranges::find_if_not(resolved, is_loopback);
    hello_.address = outward != resolved.end() ? *outward : resolved.front();
    hello_.chosen = true;
    finder_.look();
  });
}

text::Strings Member::host_if_ours(const text::Strings& resolved) {
  if (hub_) return {hub_->address()};
  if (cluster_.hosting == plan::Hosting::never) return resolved;
  const auto own = own_address(cluster_.address, resolved, host_.name);
  if (!own && cluster_.hosting == plan::Hosting::if_local) return resolved;

  const std::string bound = own.value_or(kEveryAddress);
  const std::string address = bound == kEveryAddress ? "127.0.0.1" : bound;
  try {
    open_hub(bound, address);
  } catch (const Error& error) {
    break_with(error);
  }
  if (hub_ && !own) watch_for_rival();
  return hub_ || busy_rounds_ == 0 ? text::Strings{address} : text::Strings{};
}

void Member::open_hub(const std::string& bound, const std::string& address) {
  Fd claim = claim_port(bound, cluster_.port);
  if (!claim) {
    busy_rounds_ = 0;
    return;
  }
  Fd listener = listen_on(bound, cluster_.port);
  if (!listener) {
    const int error = errno;
    if (error == EADDRINUSE && ++busy_rounds_ < kMostBusyRounds) return;
    throw Error(fmt::format(
        "cannot listen on {} for the other machines: {}. Free that port, or give every machine "
        "another --main_process_port",
        endpoint_text(cluster_.address, cluster_.port),
        error == EADDRINUSE ? "the port is in use" : errno_text(error)));
  }
  hub_.emplace(io_, children_, store_command(host_, cluster_.python),
               Venue{std::move(listener), std::move(claim), address, cluster_.port},
               Hub::Owner{hello_, token_, cluster_.heartbeat_timeout}, [this](const Error& death) {
                 link_.reset();
                 if (stage_ == Stage::over && on_left_) return finish_leaving();
                 if (stage_ != Stage::between) return break_with(death);
                 loss_ = death;
               });
}

// The meeting place is not an address of this machine. Either it leads here through NAT, or another
// machine is the true machine 0, and must be told that there are two.
void Member::watch_for_rival() {
  const auto yield = [this](const std::string& address, const Greeting& greeting) {
    if (greeting.token == token_) return;
    finder_.stop();
    link_.reset();
    hub_.reset();
    cluster_.hosting = plan::Hosting::never;
    await_admission();
    join(address, greeting);
  };
  rival_.emplace(io_, cluster_.address, cluster_.port, nullptr, yield).look();
}

void Member::remind(double delay) {
  reminder_.start(delay, [this] {
    log::info(awaited());
    remind(60);
  });
}

std::string Member::awaited() const {
  if (hub_) return "waiting for this machine's store to start";
  const bool numbered = cluster_.hosting == plan::Hosting::never && !cluster_.on_arrival;
  return fmt::format("waiting for {} at {}: {}", numbered ? "machine 0" : "the main machine",
                     endpoint_text(cluster_.address, cluster_.port), finder_.obstacle());
}

void Member::join(const std::string& address, const Greeting& greeting) {
  if (greeting.protocol != kProtocol) {
    return break_with(Error(fmt::format(
        "{} runs another version of accel; install the same on every machine", greeting.name)));
  }
  store_name_ = greeting.name;
  hello_.dialled = address;
  if (!hello_.chosen) hello_.address = address_towards(address).value_or(address);
  link_.emplace(io_, address, cluster_.port, token_, std::bind_front(&Member::lose_store, this));
  link_->post(hello_);
  post_ready();
  link_->reader().await(key::answer(token_), std::bind_front(&Member::take_answer, this));
}

void Member::take_answer(std::string_view bytes) {
  if (stage_ != Stage::finding) return;
  const auto answer = decode_as<Answer>(bytes);
  if (!answer || !answer->refusal.empty()) {
    link_.reset();
    return break_with(
        Error(fmt::format("turned away from {}: {}", endpoint_text(cluster_.address, cluster_.port),
                          answer ? answer->refusal : kGarbled)));
  }
  // The coordinator keeps the deadline from here on, since it knows who is missing.
  stage_ = Stage::meeting;
  deadline_.cancel();
  reminder_.cancel();
  if (cluster_.echoes) muted_.emplace([](log::Level, std::string_view) {});
  link_->keep_alive(answer->heartbeat_timeout, [this, timeout = answer->heartbeat_timeout] {
    lose_store(fmt::format("no heartbeat for {} (--heartbeat_timeout)", text::duration(timeout)));
  });
  next_news_ = answer->next_news;
  follow_news();
}

void Member::post_ready() {
  const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - asked_at_;
  link_->post(Ready{port_.number, cluster_.join_timeout - spent.count()});
}

void Member::follow_news() {
  link_->reader().await(key::news(next_news_++), [this](std::string_view bytes) {
    if (stage_ == Stage::over) return;
    const auto letter = decode(bytes);
    letter ? take_news(letter->message) : lose_store(kGarbled);
  });
}

// The listener may leave when it is called, so the next wait always starts before that.
void Member::take_news(const Message& news) {
  if (const auto* end = std::get_if<End>(&news)) {
    std::string why = end->why;
    if (rival_ && end->code == kExitTimeout) {
      why += fmt::format(". Note that {} is not an address of this machine", cluster_.address);
    }
    return break_with(Error(why, std::max(end->code, kExitFailure)));
  }
  if (stage_ == Stage::meeting && std::holds_alternative<Met>(news)) {
    return link_->reader().get(key::place(token_), std::bind_front(&Member::take_place, this));
  }
  if (stage_ == Stage::running && std::holds_alternative<Concluded>(news)) return take_outcomes();

  follow_news();
  if (const auto* waiting = std::get_if<Waiting>(&news)) log::info(waiting->text);
  const auto* notice = std::get_if<Notice>(&news);
  if (notice && stage_ == Stage::running && notice->launcher != index_ &&
      notice->launcher < cluster_.launchers) {
    listener_.noticed(notice->launcher, notice->text.substr(0, kLargestMessage));
  }
}

void Member::take_place(std::string_view bytes) {
  if (stage_ != Stage::meeting) return;
  const auto place = decode_as<Place>(bytes);
  if (!place) return lose_store(kGarbled);
  stage_ = Stage::running;
  rival_.reset();
  index_ = place->index;
  store_name_ = place->store_name;
  if (index_ != 0) port_ = {};
  follow_news();

  const std::string own = outward_address(*place);
  const std::string master = place->master_addr.empty() ? own : place->master_addr;
  auto interface = interface_of(own);
  if (!interface) interface = interface_of(address_towards(hello_.dialled).value_or(""));
  listener_.met({.attempt = attempt_,
                 .world_size = place->world_size,
                 .first_rank = place->first_rank,
                 .machines = place->machines,
                 .machine_rank = place->machine_rank,
                 .first_local_rank = place->first_local_rank,
                 .local_world_size = place->local_world_size,
                 .master_addr = master,
                 .master_port = place->master_port,
                 .interface = place->machines > 1 ? interface.value_or("") : "",
                 .run_id = cluster_.run_id});
}

std::string Member::outward_address(const Place& place) const {
  if (hello_.chosen || place.outside_address.empty()) return hello_.address;
  if (is_local(place.outside_dialled)) return place.outside_dialled;
  return address_towards(place.outside_address).value_or(hello_.address);
}

void Member::take_outcomes() {
  text::Strings keys;
  keys.reserve(cluster_.launchers);
  for (int index = 0; index < cluster_.launchers; ++index) {
    keys.push_back(key::outcome(attempt_, index));
  }
  link_->reader().get(keys, [this](const text::Strings& outcomes) {
    if (stage_ != Stage::running) return;
    stage_ = Stage::between;
    follow_news();
    listener_.concluded(outcomes);
  });
}

void Member::lose_store(const std::string& cause) {
  // The exit of a store on this machine comes next, and says more.
  const bool own_store_died = hub_ && stage_ != Stage::over && cause != kGarbled;
  link_.reset();
  if (stage_ == Stage::over) return on_left_ ? finish_leaving() : void();
  if (stage_ == Stage::finding) return finder_.look();
  muted_.reset();

  const Error loss(fmt::format("lost {}: {}; its launcher died, or the network between the "
                               "machines is down",
                               store_name_, cause),
                   kExitTimeout);
  if (stage_ == Stage::between) {
    loss_ = loss;
  } else if (own_store_died) {
    stage_ = Stage::breaking;
    deadline_.start(0.5, [this, loss] { break_with(loss); });
  } else {
    break_with(loss);
  }
}

void Member::break_with(const Error& error) {
  if (stage_ == Stage::over) return;
  say_goodbye(error);
  listener_.broke(error);
}

void Member::say_goodbye(const Error& why) {
  stage_ = Stage::over;
  finder_.stop();
  if (rival_) rival_->stop();
  reminder_.cancel();
  deadline_.cancel();
  if (!link_) return;

  const auto hang_up = [this] {
    link_.reset();
    deadline_.cancel();
    if (on_left_) finish_leaving();
  };
  said_goodbye_ = true;
  link_->post(End{std::clamp(why.exit_code(), 0, 255), why.what()}, hang_up);
  deadline_.start(kGoodbyeTimeout, hang_up);
}

void Member::finish_leaving() {
  deadline_.cancel();
  auto done = std::exchange(on_left_, nullptr);
  if (!hub_) return done();
  const double patience = std::min(cluster_.heartbeat_timeout, kLongestLinger);
  hub_->close(said_goodbye_ ? patience : 0, std::move(done));
}

}  // namespace accel::rendezvous
