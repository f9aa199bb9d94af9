#include "supervise/debugging/client.hpp"

#include <unistd.h>

#include <csignal>

#include <asio/io_context.hpp>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "base/os/process.hpp"
#include "protocol/collect.hpp"
#include "protocol/texts.hpp"
#include "supervise/debugging/server.hpp"
#include "supervise/debugging/viewer.hpp"

namespace accel::supervise {
namespace {

constexpr double kTimeForLauncher = 10;

class DebugClient {
 public:
  DebugClient(int rank, bool follows_all)
      : rank_(rank),
        follows_all_(follows_all),
        consoles_(io_, [this](int /*error*/) { finish(""); }),
        log_(log::console, [this](std::string_view line) { consoles_.err().write(nullptr, line); }),
        viewer_(std::in_place, io_, consoles_,
                Viewer::Options{.attaches = true,
                                .rank = follows_all ? -1 : rank,
                                .job = getpid(),
                                .send = std::bind_front(&DebugClient::send, this),
                                .on_done = std::bind_front(&DebugClient::detach, this)}),
        id_(viewer_->id()) {
    std::signal(SIGPIPE, SIG_IGN);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
      if (ignored_from_start(signal)) continue;
      signals_.emplace_back(io_, signal_descriptor(signal)).when_readable([this] { detach(); });
    }
  }

  bool run(const std::vector<ControlAddress>& launchers) {
    for (const ControlAddress& launcher : launchers) {
      Fd socket = connect_abstract(debug_socket_name(launcher));
      if (!socket) continue;
      channels_.emplace_back(io_, std::move(socket), kLongestDebugLine,
                             std::bind_front(&DebugClient::handle, this),
                             [this] { finish("the job has ended"); });
    }
    ask(protocol::AttachViewer{id_}, [this](const auto& replies) { attached(replies); });
    io_.run();
    if (!refusal_.empty())
      throw Error(fmt::format("cannot debug rank {}: {}", rank_, refusal_), kExitFailure);
    return is_reachable_;
  }

 private:
  template <typename Request>
  using Replies = std::vector<std::optional<typename Request::Reply>>;

  template <typename Request>
  void ask(const Request& request,
           std::function<void(Replies<std::type_identity_t<Request>>)> then) {
    const auto take = protocol::collect<std::optional<typename Request::Reply>>(channels_.size(),
                                                                                std::move(then));
    for (std::size_t index = 0; protocol::SocketChannel& channel : channels_)
      channel.request(request, kTimeForLauncher, std::bind_front(take, index++));
  }

  void attached(const Replies<protocol::AttachViewer>& replies) {
    if (!viewer_) return;
    // The accel that started the others reaches all prompts, and the others would only repeat them.
    const auto reaches_all = [](const auto& reply) { return reply && reply->reaches_all_hosts; };
    const bool one_suffices = std::ranges::any_of(replies, reaches_all);
    std::vector<protocol::PromptState> prompts;
    auto channel = channels_.begin();
    for (const auto& reply : replies) {
      const bool is_kept = reply && (!one_suffices || reaches_all(reply));
      if (is_kept) prompts.insert(prompts.end(), reply->prompts.begin(), reply->prompts.end());
      channel = is_kept ? std::next(channel) : channels_.erase(channel);
    }
    if (channels_.empty()) return refuse("its launcher does not answer; check 'accel status'");

    std::ranges::sort(prompts, {}, &protocol::PromptState::rank);
    if (!follows_all_) std::erase_if(prompts, [this](const auto& p) { return p.rank != rank_; });
    if (prompts.empty()) return stop_rank();
    if (std::ranges::all_of(prompts, &protocol::PromptState::is_attached))
      return refuse("another 'accel debug' is attached to it");
    for (const protocol::PromptState& prompt : prompts) viewer_->handle(wrap(prompt));
  }

  void stop_rank() {
    ask(protocol::StopRank{id_, rank_}, [this](const Replies<protocol::StopRank>& replies) {
      const auto reply = std::ranges::find_if(replies, [](const auto& r) { return r.has_value(); });
      if (!viewer_) return;
      is_reachable_ = reply != replies.end();
      if (!is_reachable_) return finish("");
      if (!(*reply)->refusal.empty()) return refuse(text::printable((*reply)->refusal));
      log::info("rank {} will stop at its next step; press Ctrl-C to cancel", rank_);
    });
  }

  void handle(const protocol::Envelope& message, const protocol::OnReply& /*reply*/) {
    if (viewer_) viewer_->handle(message);
  }

  void send(const protocol::PromptCommand& command) {
    for (protocol::SocketChannel& channel : channels_) channel.send(wrap(command));
  }

  // The viewer may be the caller, and must outlive the call.
  void detach() {
    if (viewer_) timer_.start(0, [this] { finish(viewer_->closing_message()); });
  }

  void refuse(const std::string& why) {
    refusal_ = why;
    finish("");
  }

  void finish(const std::string& message) {
    if (!viewer_) return;
    viewer_.reset();
    if (!message.empty()) log::info(message);
    timer_.start(0, [this] {
      channels_.clear();
      consoles_.when_drained([this] { io_.stop(); });
    });
  }

  int rank_;
  bool follows_all_;
  asio::io_context io_{1};
  Consoles consoles_;
  log::Override<log::Writer> log_;
  std::optional<Viewer> viewer_;  ///< Empty once the client is finishing.
  std::string id_;
  std::list<protocol::SocketChannel> channels_;
  std::list<Watch> signals_;
  Timer timer_{io_};
  std::string refusal_;
  bool is_reachable_ = true;
};

}  // namespace

bool attach_debugger(const std::vector<ControlAddress>& launchers, int rank, bool follows_all) {
  return DebugClient(rank, follows_all).run(launchers);
}

}  // namespace accel::supervise
