#include "rendezvous/shared_session.hpp"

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
  Hello hello{.job_id = cluster.job_id,
              .host_name = host.name,
              .launchers = cluster.launchers,
              .index = cluster.index,
              .on_arrival = job.options.machines.c10d,
              .shares_machine = cluster.local_world_size.has_value(),
              .local_ranks = job.local_ranks,
              .total_ranks = job.options.ranks.total.value,
              .common = job.options.machines.common};
  hello.common["the kind of device"] = job.devices.label;
  // As the others will read it.
  return decode_as<Hello>(encode({hello})).value();
}

}  // namespace

SharedSession::SharedSession(asio::io_context& io, Children& children, const plan::JobSpec& job,
                             const host::Host& host, Listener& listener)
    : io_(io),
      children_(children),
      listener_(listener),
      host_(host),
      options_(job.options),
      cluster_(job.cluster),
      hello_(introduce(job, host)),
      resolver_(io),
      finder_(io, cluster_.address, cluster_.port,
              std::bind_front(&SharedSession::host_if_ours, this),
              std::bind_front(&SharedSession::join, this)),
      inquiries_(io, link_, cluster_.launchers),
      deadline_(io),
      reminder_(io) {
  // The job's own PYTHONPATH may be how its Python finds torch.
  for (const auto& [name, value] : job.variables) host_.environment[name] = value;
}

void SharedSession::meet(int attempt) {
  attempt_ = attempt;
  asked_at_ = now();
  port_ = reserve_port(0).value();
  if (phase_ == Phase::finding) return start_looking();
  if (phase_ != Phase::between) return;
  phase_ = Phase::meeting;
  if (loss_) return deadline_.start(0, [this] { break_with(*loss_); });
  post_ready();
}

void SharedSession::announce(const Notice& notice) {
  if (phase_ == Phase::running && link_) link_->post(notice);
}

void SharedSession::publish(const std::string& outcome, const Body& kind) {
  if (phase_ != Phase::running) return;
  link_->writer().set(key::outcome(attempt_, index_), outcome.substr(0, kLargestOutcome));
  link_->post(kind);
}

void SharedSession::ask(const std::string& question, double patience, const OnAnswers& then) {
  phase_ == Phase::running&& link_ ? inquiries_.ask(question, patience, then) : then({});
}

void SharedSession::leave(const Error& why, std::function<void()> done) {
  on_left_ = std::move(done);
  if (phase_ != Phase::over) say_goodbye(why);
  if (!link_) deadline_.start(0, [this] { finish_leaving(); });
}

void SharedSession::await_admission() {
  phase_ = Phase::finding;
  deadline_.start(options_.machines.join_timeout.value, [this] {
    break_with(Error(awaited() + "; gave up at --rdzv_timeout", kExitTimeout));
  });
  remind(4);
}

void SharedSession::start_looking() {
  await_admission();
  if (options_.machines.local_address.empty()) return finder_.look();
  resolver_.resolve(options_.machines.local_address, [this](const text::Strings& resolved) {
    if (phase_ != Phase::finding) return;
    if (resolved.empty()) {
      return break_with(Error(fmt::format("local_addr '{}' does not resolve; give an IP address",
                                          options_.machines.local_address)));
    }
    const auto outward = std::ranges::find_if_not(resolved, is_loopback);
    hello_.address = outward != resolved.end() ? *outward : resolved.front();
    hello_.chosen = true;
    finder_.look();
  });
}

text::Strings SharedSession::host_if_ours(const text::Strings& resolved) {
  if (store_) return {store_->address()};
  if (cluster_.hosting == config::Hosting::never) return resolved;
  const auto own = own_address(cluster_.address, resolved, host_.name);
  if (!own && cluster_.hosting == config::Hosting::if_local) return resolved;

  const std::string bound = own.value_or(kEveryAddress);
  const std::string address = bound == kEveryAddress ? "127.0.0.1" : bound;
  try {
    open_store(bound, address);
  } catch (const std::exception& error) {
    break_with(Error(error.what(), exit_code_of(error)));
  }
  if (store_ && !own) watch_for_rival();
  return store_ || busy_rounds_ == 0 ? text::Strings{address} : text::Strings{};
}

void SharedSession::open_store(const std::string& bound, const std::string& address) {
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
  log::debug("hosting the store on " + endpoint_text(bound, cluster_.port));
  const StoreCommand command = store_command(host_, options_.program.python);
  store_.emplace(io_, children_, command,
                 StoreHost::Socket{std::move(listener), std::move(claim), address, cluster_.port},
                 hello_, token_, options_.machines.heartbeat_timeout.value,
                 [this](const Error& death) {
                   link_.reset();
                   if (phase_ == Phase::over && on_left_) return finish_leaving();
                   if (phase_ != Phase::between) return break_with(death);
                   loss_ = death;
                 });
  command.is_python ? listener_.needs_python(store_->starter()) : store_->starter()(spawn);
}

// The meeting place is not an address of this machine. Either it leads here through NAT, or another
// machine is the true machine 0, and must be told that there are two.
void SharedSession::watch_for_rival() {
  const auto yield = [this](const std::string& address, const Greeting& greeting) {
    if (greeting.token == token_) return;
    finder_.stop();
    link_.reset();
    store_.reset();
    cluster_.hosting = config::Hosting::never;
    await_admission();
    join(address, greeting);
  };
  rival_.emplace(io_, cluster_.address, cluster_.port, nullptr, yield).look();
}

void SharedSession::remind(double delay) {
  reminder_.start(delay, [this] {
    log::info(awaited());
    remind(60);
  });
}

std::string SharedSession::awaited() const {
  if (phase_ != Phase::finding) return phase_ == Phase::meeting ? missing_ : "";
  if (store_) return "waiting for this machine's store to start";
  const bool numbered = cluster_.hosting == config::Hosting::never && !hello_.on_arrival;
  return fmt::format("waiting for {} at {}: {}", numbered ? "machine 0" : "the main machine",
                     endpoint_text(cluster_.address, cluster_.port), finder_.obstacle());
}

void SharedSession::join(const std::string& address, const Greeting& greeting) {
  if (greeting.protocol != kProtocol) {
    return break_with(Error(fmt::format(
        "{} runs another version of accel; install the same on every machine", greeting.name)));
  }
  log::debug(fmt::format("found the store of {} at {}", greeting.name, address));
  store_name_ = greeting.name;
  hello_.dialled = address;
  if (!hello_.chosen) hello_.address = address_towards(address).value_or(address);
  link_.emplace(io_, address, cluster_.port, token_,
                std::bind_front(&SharedSession::lose_store, this));
  link_->post(hello_);
  post_ready();
  link_->reader().await(key::answer(token_), std::bind_front(&SharedSession::take_answer, this));
}

void SharedSession::take_answer(std::string_view bytes) {
  if (phase_ != Phase::finding) return;
  const auto answer = decode_as<Answer>(bytes);
  if (!answer || !answer->refusal.empty()) {
    link_.reset();
    return break_with(
        Error(fmt::format("turned away from {}: {}", endpoint_text(cluster_.address, cluster_.port),
                          answer ? answer->refusal : kGarbled)));
  }
  // The coordinator keeps the deadline from here on, since it knows who is missing.
  phase_ = Phase::meeting;
  deadline_.cancel();
  reminder_.cancel();
  if (cluster_.silent) muted_.emplace(log::diversion, [](log::Level, std::string_view) {});
  link_->keep_alive(answer->heartbeat_timeout, [this, timeout = answer->heartbeat_timeout] {
    lose_store(fmt::format("no heartbeat for {} (--heartbeat_timeout)", text::duration(timeout)));
  });
  next_broadcast_ = answer->next_broadcast;
  follow_broadcasts();
}

void SharedSession::post_ready() {
  link_->post(Ready{port_.number, options_.machines.join_timeout.value - (now() - asked_at_)});
}

void SharedSession::follow_broadcasts() {
  link_->reader().await(key::broadcast(next_broadcast_++), [this](std::string_view bytes) {
    if (phase_ == Phase::over) return;
    const auto message = decode(bytes);
    message ? take_broadcast(message->body) : lose_store(kGarbled);
  });
}

// The listener may leave when it is called, so the next wait always starts before that.
void SharedSession::take_broadcast(const Body& body) {
  if (const auto* end = std::get_if<End>(&body)) {
    std::string why = end->why;
    if (rival_ && end->code == kExitTimeout) {
      why += fmt::format(". Note that {} is not an address of this machine", cluster_.address);
    }
    return break_with(Error(why, std::max(end->code, kExitFailure)));
  }
  if (phase_ == Phase::meeting && std::holds_alternative<Met>(body)) {
    return link_->reader().get(key::place(token_),
                               std::bind_front(&SharedSession::take_place, this));
  }
  const bool final = std::holds_alternative<Concluded>(body);
  if (phase_ == Phase::running && (final || std::holds_alternative<Shared>(body))) {
    return take_outcomes(final);
  }

  follow_broadcasts();
  if (const auto* waiting = std::get_if<Waiting>(&body)) log::info(missing_ = waiting->text);
  const auto* question = std::get_if<Question>(&body);
  if (question && question->launcher != index_) {
    listener_.asked(question->text, [this, asked = *question](const std::string& answer) {
      inquiries_.answer(asked, answer);
    });
  }
  const auto* notice = std::get_if<Notice>(&body);
  if (notice && phase_ == Phase::running && notice->launcher != index_ &&
      notice->launcher < cluster_.launchers) {
    listener_.noticed(*notice);
  }
}

void SharedSession::take_place(std::string_view bytes) {
  if (phase_ != Phase::meeting) return;
  auto place = decode_as<Place>(bytes);
  if (!place) return lose_store(kGarbled);
  phase_ = Phase::running;
  rival_.reset();
  index_ = place->index;
  inquiries_.take_place(index_, host_.name);
  missing_.clear();
  store_name_ = place->store_name;
  if (index_ != 0) port_ = {};
  follow_broadcasts();

  const std::string own = outward_address(*place);
  auto interface = interface_of(own);
  if (!interface) interface = interface_of(address_towards(hello_.dialled).value_or(""));
  place->attempt = attempt_;
  if (place->master_addr.empty()) place->master_addr = own;
  if (place->machines > 1) place->interface = interface.value_or("");
  listener_.met(*place);
}

std::string SharedSession::outward_address(const Place& place) const {
  if (hello_.chosen || place.outside_address.empty()) return hello_.address;
  if (is_local(place.outside_dialled)) return place.outside_dialled;
  return address_towards(place.outside_address).value_or(hello_.address);
}

void SharedSession::take_outcomes(bool final) {
  text::Strings keys;
  keys.reserve(cluster_.launchers);
  for (int index = 0; index < cluster_.launchers; ++index) {
    keys.push_back(key::outcome(attempt_, index));
  }
  link_->reader().get(keys, [this, final](const text::Strings& outcomes) {
    if (phase_ != Phase::running) return;
    if (final) phase_ = Phase::between;
    follow_broadcasts();
    final ? listener_.concluded(outcomes) : listener_.surveyed(outcomes);
  });
}

void SharedSession::lose_store(const std::string& cause) {
  // The exit of a store on this machine comes next, and says more.
  const bool own_store_died = store_ && phase_ != Phase::over && cause != kGarbled;
  link_.reset();
  if (phase_ == Phase::over) return on_left_ ? finish_leaving() : void();
  if (phase_ == Phase::finding) return finder_.look();
  muted_.reset();

  const Error loss(fmt::format("lost {}: {}; its launcher died, or the network between the "
                               "machines is down",
                               store_name_, cause),
                   kExitTimeout);
  if (phase_ == Phase::between) {
    loss_ = loss;
  } else if (own_store_died) {
    phase_ = Phase::breaking;
    deadline_.start(0.5, [this, loss] { break_with(loss); });
  } else {
    break_with(loss);
  }
}

void SharedSession::break_with(const Error& error) {
  if (phase_ == Phase::over) return;
  say_goodbye(error);
  listener_.broke(error);
}

void SharedSession::say_goodbye(const Error& why) {
  phase_ = Phase::over;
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

void SharedSession::finish_leaving() {
  deadline_.cancel();
  auto done = std::exchange(on_left_, nullptr);
  if (!store_) return done();
  const double timeout = std::min(options_.machines.heartbeat_timeout.value, kLongestLinger);
  store_->close(said_goodbye_ ? timeout : 0, std::move(done));
}

}  // namespace accel::rendezvous
