#include "supervise/workers/fork_server.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/process_tree.hpp"
#include "protocol/fork_server.hpp"
#include "protocol/texts.hpp"

namespace accel::supervise {
namespace {

/// A process that is importing either grows or waits for a disk. The fork server counts as stuck
/// after this many checks, one second apart, that find it doing neither.
constexpr int kMostIdleChecks = 10;
constexpr std::size_t kMostPrinted = 16 << 10;

}  // namespace

ForkServer::ForkServer(const Context& context, plan::ForkServerPlan plan)
    : context_(context),
      plan_(std::move(plan)),
      name_("accel-" + text::random_token()),
      listener_(context.io, name_, std::bind_front(&ForkServer::accept, this)),
      next_turn_(context.io),
      watchdog_(context.io) {}

void ForkServer::fork(int count, std::function<void()> then) {
  requests_.push_back({count, std::move(then)});
  next_turn_.start(0, [this] { advance(); });
}

void ForkServer::start() {
  const auto stream = [this](int index, Console& console, bool shown) {
    printed_[index].clear();
    // The filter shows nothing. The console is set only so that the imports see a terminal wherever
    // a rank would see one.
    return Relay::Options{.console = shown ? &console : nullptr,
                          .filter = [this, index](std::string_view bytes, const Relay::Sink&) {
                            if (printed_[index].size() <= kMostPrinted) printed_[index] += bytes;
                          }};
  };
  process_ = std::make_unique<Child>(context_, stream(0, context_.consoles.out(), plan_.out.show),
                                     stream(1, context_.consoles.err(), plan_.err.show));
  Command command{.argv = plan_.argv, .environment = plan_.environment, .cpus = plan_.cpus};
  command.argv.insert(command.argv.begin(), {plan_.argv.front(), plan_.script, name_});
  try {
    process_->start(std::move(command), -1, [this](ExitStatus status) {
      const std::string last_line = text::printable(text::last_line(printed_[1]));
      give_up(status.code == 1 && !last_line.empty() ? last_line
                                                     : "the fork server " + status.describe());
    });
  } catch (const std::exception& error) {
    give_up(error.what());
  }
}

void ForkServer::stop() {
  channel_.reset();
  if (!process_ || !process_->running()) return;
  process_->signal(SIGKILL, /*group=*/true);
  context_.children.forget(process_->pid());
  process_.reset();
}

void ForkServer::accept(Fd socket, pid_t peer) {
  if (given_up_ || requests_.empty()) return;
  if (process_ && peer == process_->pid()) {
    // Both callbacks are empty: the server sends only replies, and if it closes the socket, the
    // handler of its exit reports why.
    channel_.emplace(context_.io, std::move(socket), kMostPrinted, [](auto&&...) {}, [] {});
  } else {
    forked_children_.push_back({peer, std::move(socket)});
    ++arrived_;
  }
  advance();
}

void ForkServer::take_reply(const protocol::Json& body) {
  constexpr std::size_t kLongestReason = 300;
  if (!channel_->is_open()) return;
  const auto reply =
      protocol::from_body<protocol::Fork::Reply>(protocol::printable(body, kLongestReason));
  if (!reply || requests_.empty())
    return give_up("the fork server sent a reply that accel cannot read");
  process_->out.drain();
  process_->err.drain();
  if (!reply->forked) {
    if (reply->module.empty()) {
      log::info("--preload is repeating its imports, because {}", reply->why);
    } else if (left_out_.emplace(reply->module, reply->effects).second) {
      log::warn("--preload skips {}, so each rank imports it: importing it {}", reply->module,
                reply->why);
    } else {
      return give_up(fmt::format("importing {} {}", reply->module, reply->why));
    }
    stop();
  } else if (std::max(printed_[0].size(), printed_[1].size()) > kMostPrinted) {
    return give_up(fmt::format("the imports print more than {} KiB", kMostPrinted >> 10));
  }
  requests_.front().sent = requests_.front().forked = reply->forked;
  advance();
}

/// Completes the requests whose children are ready. Then starts the server, or sends it the next
/// request, if either is needed.
void ForkServer::advance() {
  while (!requests_.empty()) {
    Request& request = requests_.front();
    if (!given_up_ && !(request.forked && arrived_ >= request.count)) break;
    const auto then = std::move(request.then);
    requests_.pop_front();
    arrived_ = idle_checks_ = 0;
    then();
  }
  if (requests_.empty()) return watchdog_.cancel();
  if (!watchdog_.running()) watchdog_.start(1, [this] { check_progress(); });
  if (!process_) return start();
  if (!channel_ || std::exchange(requests_.front().sent, true)) return;
  const protocol::Fork request{requests_.front().count, plan_.modules, plan_.rank_variables,
                               left_out_};
  channel_->request(protocol::wrap_with_bytes(request), std::nullopt,
                    std::bind_front(&ForkServer::take_reply, this));
}

// Gives up on a fork server that seems stuck. It counts idle checks instead of seconds, so that
// time in which the job is suspended does not count.
void ForkServer::check_progress() {
  const Usage usage = usage_of_tree(process_->pid());
  const bool progresses = std::exchange(resident_, usage.resident) != usage.resident;
  idle_checks_ = progresses || usage.state == 'D' ? 0 : idle_checks_ + 1;
  if (idle_checks_ < kMostIdleChecks) return watchdog_.start(1, [this] { check_progress(); });
  give_up(fmt::format("the fork server made no progress for {} s", kMostIdleChecks));
}

void ForkServer::give_up(const std::string& why) {
  if (std::exchange(given_up_, true)) return;
  log::warn("--preload is off, and each rank imports for itself: {}", why);
  watchdog_.cancel();
  stop();
  forked_children_.clear();
  next_turn_.start(0, [this] { advance(); });
}

pid_t ForkServer::spawn(const Command& command) {
  if (forked_children_.empty()) return accel::spawn(command);
  const ForkedChild child = std::move(forked_children_.front());
  forked_children_.pop_front();

  Environment variables = command.environment;
  std::erase_if(variables, [this](const auto& variable) {
    const auto own = plan_.environment.find(variable.first);
    return variable.first == "PYTHONPATH" ||
           (own != plan_.environment.end() && own->second == variable.second);
  });
  const protocol::RunCommand run{.parent = getpid(),
                                 .variables = variables,
                                 .cpus = command.cpus,
                                 .printed = printed_,
                                 .arguments = {command.argv.begin() + 1, command.argv.end()},
                                 .is_rank = command.argv[1] == plan_.argv[1]};
  const std::string line = encode(protocol::wrap_with_bytes(run)) + "\n";
  const Fd nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
  std::vector<int> descriptors = command.descriptors;
  std::ranges::replace(descriptors, -1, nothing.get());
  const bool taken = is_child(child.pid) && send_all(child.socket.get(), line, descriptors);
  if (taken) log::debug("pid {} was forked from the fork server", child.pid);
  return taken ? child.pid : accel::spawn(command);
}

}  // namespace accel::supervise
