#include "rendezvous/client/store_connector.hpp"

#include <fmt/format.h>

#include "base/log.hpp"

namespace accel::rendezvous {

StoreConnector::StoreConnector(asio::io_context& io, Children& children, const plan::JobSpec& job,
                               host::Host host, Owner& owner, Session::Listener& listener)
    : io_(io),
      children_(children),
      options_(job.options),
      cluster_(job.cluster),
      host_(std::move(host)),
      owner_(owner),
      listener_(listener),
      endpoint_resolver_(io, cluster_.address, cluster_.port,
                         std::bind_front(&StoreConnector::host_if_ours, this),
                         std::bind_front(&Owner::found, &owner)),
      resolver_(io) {
  // A store that runs in Python may need the job's variables, such as PYTHONPATH, to find torch.
  for (const auto& [name, value] : job.variables) host_.environment[name] = value;
}

void StoreConnector::stop() {
  endpoint_resolver_.stop();
  if (competitor_search_) competitor_search_->stop();
}

text::Strings StoreConnector::host_if_ours(const text::Strings& resolved) {
  if (store_) return {store_->address()};
  if (cluster_.hosting == config::Hosting::never || !may_host_) return resolved;
  const auto own = own_address(cluster_.address, resolved, host_.name);
  // The endpoint is not this machine, so connect to it instead of hosting the store. That includes
  // an endpoint that led here before: a replacement machine has then taken it over.
  if (!own && (cluster_.hosting == config::Hosting::if_local || endpoint_is_ours_)) {
    claim_.close();
    return resolved;
  }
  endpoint_is_ours_ = own.has_value();

  const std::string bound = own.value_or(kEveryAddress);
  const std::string address = bound == kEveryAddress ? "127.0.0.1" : bound;
  try {
    open_store(bound, address);
  } catch (const std::exception& error) {
    owner_.cannot_host(Error(error.what(), exit_code_of(error)));
  }
  return store_ || busy_tries_ == 0 ? text::Strings{address} : text::Strings{};
}

void StoreConnector::open_store(const std::string& bound, const std::string& address) {
  // If the previous store is just closing, its port becomes free within this many tries.
  constexpr int kMostBusyTries = 16;
  if (!claim_) claim_ = claim_port(bound, cluster_.port);
  if (!claim_) {
    busy_tries_ = 0;
    return;
  }
  Fd listener = listen_on(bound, cluster_.port);
  if (!listener) {
    const int error = errno;
    if (error == EADDRINUSE && ++busy_tries_ < kMostBusyTries) return;
    throw Error(fmt::format(
        "cannot listen on {} for the other machines: {}. Free that port, or give every machine "
        "another --main_process_port",
        endpoint_text(cluster_.address, cluster_.port),
        error == EADDRINUSE ? "the port is in use" : errno_text(error)));
  }
  busy_tries_ = 0;
  log::debug("hosting the store on " + endpoint_text(bound, cluster_.port));
  const StoreCommand command = store_command(host_, options_.program.python);
  const StoreMessage own = owner_.new_join();
  store_.emplace(
      io_, children_, command, StoreHost::Socket{std::move(listener), address, cluster_.port},
      std::get<Join>(own.body), own.from, options_.machines.heartbeat_timeout.value,
      attempt_file(std::get<Join>(own.body)), std::bind_front(&Owner::store_died, &owner_));
  command.is_python ? listener_.needs_python(store_->starter()) : store_->starter()(spawn);
  if (!endpoint_is_ours_) watch_for_competing_host(own.from);
}

// Returns the file in which this machine's store notes the running attempt, for the store that
// follows it after a crash. A job that cannot go on without the store's host gets none.
std::optional<AttemptFile> StoreConnector::attempt_file(const Join& own) const {
  if (own.max_restarts == 0 || own.fixed_launchers > 0) return std::nullopt;
  return AttemptFile({endpoint_text(cluster_.address, cluster_.port), own.run_id, own.program.name,
                      host_.name, host_.working_folder});
}

// This launcher hosts the store as machine 0, but the endpoint is not one of this machine's
// addresses. Either the endpoint leads here through NAT, or another machine also claims to be
// machine 0. In the second case this launcher joins that machine's store, which reports the clash.
void StoreConnector::watch_for_competing_host(const std::string& token) {
  const auto yield = [this, token](const std::string& address, const Greeting& greeting) {
    if (greeting.token == token) return;
    endpoint_resolver_.stop();
    store_.reset();
    claim_.close();
    cluster_.hosting = config::Hosting::never;
    owner_.found(address, greeting);
  };
  competitor_search_.emplace(io_, cluster_.address, cluster_.port, nullptr, yield).look();
}

void StoreConnector::verify(std::function<void(Leads)> then) {
  if (!store_ || !endpoint_is_ours_) return then(Leads::here);
  resolver_.resolve(cluster_.address, [this, then = std::move(then)](const text::Strings& found) {
    then(own_address(cluster_.address, found, host_.name) ? Leads::here
         : found.empty()                                  ? Leads::nowhere
                                                          : Leads::elsewhere);
  });
}

void StoreConnector::close(double timeout, std::function<void()> done) {
  const auto closed = [this, done = std::move(done)] {
    claim_.close();
    done();
  };
  store_ ? store_->close(timeout, closed) : closed();
}

}  // namespace accel::rendezvous
