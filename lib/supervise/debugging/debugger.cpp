#include "supervise/debugging/debugger.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "base/log.hpp"

namespace accel::supervise {
namespace {

/// A machine repeats JobIsDebugged at this interval, in seconds.
constexpr double kAnnounceInterval = 2;
/// The collectives' timeouts are restored after this many seconds without a JobIsDebugged.
constexpr double kPauseLasts = 5;

/// True if the program has given this process an input of its own, as in `python t.py < commands`.
bool has_own_input(pid_t pid) {
  struct stat theirs{}, ours{}, null{};
  if (stat(fmt::format("/proc/{}/fd/0", pid).c_str(), &theirs) != 0) return false;
  const bool is_null =
      stat("/dev/null", &null) == 0 && S_ISCHR(theirs.st_mode) && theirs.st_rdev == null.st_rdev;
  const bool is_ours = fstat(STDIN_FILENO, &ours) == 0 && ours.st_dev == theirs.st_dev &&
                       ours.st_ino == theirs.st_ino;
  return !is_null && !is_ours;
}

}  // namespace

Debugger::Debugger(const Context& context, Attempt& attempt, ObserverListener& listener,
                   AskMachines ask_all)
    : context_(context),
      attempt_(attempt),
      listener_(listener),
      ask_all_(std::move(ask_all)),
      poll_timer_(context.io),
      pause_timer_(context.io) {
  const auto from_viewer = [this](const protocol::Envelope& message,
                                  const protocol::OnReply& reply) {
    if (const auto request = protocol::unwrap<protocol::StopRank>(message))
      return stop_rank(*request, reply);
    if (const auto command = protocol::unwrap<protocol::PromptCommand>(message)) obey(*command);
    reply(nullptr);
  };
  connection_ = context.switchboard.connect_prompts(from_viewer, /*reaches_all_hosts=*/false);
}

Debugger::~Debugger() {
  prompts_.clear();
  forget_exited_ranks(/*all=*/true);
}

bool Debugger::is_active() const { return !std::ranges::all_of(prompts_, &Prompt::has_ended); }

void Debugger::add(const std::shared_ptr<ObserverConnection>& process, Worker& worker) {
  process->on_message = [this, &worker, weak = std::weak_ptr(process)](
                            const protocol::Envelope& message, const protocol::OnReply& reply) {
    const auto stop = protocol::unwrap<protocol::DebuggerStopped>(message);
    stop ? begin(weak.lock(), worker, *stop, reply) : reply(nullptr);
  };
}

void Debugger::begin(const std::shared_ptr<ObserverConnection>& process, Worker& worker,
                     const protocol::DebuggerStopped& stop, const protocol::OnReply& reply) {
  using Reply = protocol::DebuggerStopped::Reply;
  const auto found = followers_.find(&worker);
  const Follower follower = found == followers_.end() ? Follower{} : found->second;
  // A stop that a viewer has arranged must not hold up the job after that viewer has left.
  const bool is_arranged = stop.cause != "program";
  const bool is_wanted =
      stop.cause == "request" ? follower.awaits_step : !detached_.contains(&worker);
  if (is_stopping_ || (is_arranged && !is_wanted)) return reply(Reply{.goes_on = true});
  if (!follower.attaches && has_own_input(process->pid)) return reply(Reply{});
  detached_.erase(&worker);
  auto terminal = make_terminal();
  if (!terminal) {
    log::warn("cannot open a pseudo-terminal for the debugger in rank {}: {}", worker.process.rank,
              errno_text(errno));
    return reply(Reply{.goes_on = is_arranged});
  }

  Prompt& prompt = prompts_.emplace_back(context_.io, context_.switchboard, worker, process,
                                         std::move(*terminal));
  if (follower.attaches) {
    prompt.reserve_for(follower.viewer, is_arranged || follower.awaits_step);
    found->second.awaits_step = false;
  }
  process->on_message = [this, id = prompt.state().id](const protocol::Envelope& message,
                                                       const protocol::OnReply& answer) {
    const auto same = std::ranges::find(prompts_, id, [](const Prompt& p) { return p.state().id; });
    same == prompts_.end() || same->has_ended() ? answer(nullptr) : handle(*same, message, answer);
  };
  reply(prompt.stopped(stop));
  poll();
}

void Debugger::handle(Prompt& prompt, const protocol::Envelope& message,
                      const protocol::OnReply& reply) {
  using namespace protocol;
  if (const auto stop = unwrap<DebuggerStopped>(message)) return reply(prompt.stopped(*stop));
  if (const auto quits = unwrap<DebuggerQuits>(message)) return quit(prompt, *quits, reply);
  if (const auto resume = unwrap<DebuggerResumes>(message)) {
    if (const auto follower = followers_.find(&prompt.worker()); follower != followers_.end())
      follower->second.has_breakpoints = resume->has_breakpoints;
    prompt.resumes(*resume);
  }
  if (message.type == DebuggerReads::kType) prompt.reads();
  reply(Json::object());
}

void Debugger::quit(Prompt& prompt, const protocol::DebuggerQuits& quit,
                    const protocol::OnReply& reply) {
  // In `accel debug`, Ctrl-D only detaches.
  const bool detaches = quit.at_end_of_input && prompt.state().is_attached;
  const bool goes_on = detaches || prompt.state().is_released;
  prompt.dismiss_viewer(/*job_stops=*/!goes_on);
  // A training that `accel debug` has merely interrupted must not lose its steps to `quit`.
  const bool saves = !goes_on && prompt.state().was_requested;
  if (saves) announce({prompt.state().rank, saves});
  if ((goes_on || saves) && !has_quit_)
    return reply(protocol::DebuggerQuits::Reply{true, stops_with_sigint_});
  quitters_[&prompt.worker()] = reply;
  if (!has_quit_) announce({prompt.state().rank});
}

void Debugger::obey(const protocol::PromptCommand& command) {
  using enum protocol::PromptCommand::Kind;
  for (Prompt& prompt : prompts_) {
    prompt.obey(command);
    const protocol::PromptState& state = prompt.state();
    if (command.kind == take && command.prompt == state.id && command.viewer == state.viewer)
      followers_[&prompt.worker()] = {command.viewer, command.attaches};
  }
  if (command.kind != leave) return;
  std::erase_if(followers_, [&](const auto& each) {
    const auto& [worker, follower] = each;
    if (follower.viewer != command.viewer) return false;
    if (!follower.attaches) return true;
    detached_.insert(worker);
    // pdb slows a rank down for as long as it has breakpoints. A stop that nobody wants removes
    // them.
    if (follower.has_breakpoints) listener_.send(*worker, wrap(protocol::StopAtNextStep{}));
    return true;
  });
}

void Debugger::stop_rank(const protocol::StopRank& request, const protocol::OnReply& reply) {
  const auto worker = std::ranges::find(attempt_.workers, request.rank,
                                        [](const Worker& each) { return each.process.rank; });
  if (worker == attempt_.workers.end()) return reply(nullptr);
  const auto refuse = [&](const char* why) { reply(protocol::StopRank::Reply{why}); };
  const int slot = static_cast<int>(worker - attempt_.workers.begin());
  if (is_stopping_) return refuse("the job is stopping");
  if (worker->observation.end() || (!worker->running() && !worker->is_due()))
    return refuse("its program has ended");
  if (attempt_.board.progress(slot).beats > 0)
    return refuse("it runs a C++ program; attach gdb to the pid that 'accel status' shows");
  if (!worker->observation.pid()) {
    return refuse(
        "accel's observer is not loaded in it. If the rank has only just started, try again; "
        "otherwise it must run Python, and ACCEL_OBSERVE must not be 0");
  }
  Follower& follower = followers_[&*worker];
  if (follower.attaches) return refuse("another 'accel debug' is attached to it");
  follower = {request.viewer, /*attaches=*/true, /*awaits_step=*/true};
  // A collective keeps the timeout with which it began. So all machines pause their timeouts before
  // the rank stops and the others begin to wait for it.
  announce({},
           [this, &worker = *worker] { listener_.send(worker, wrap(protocol::StopAtNextStep{})); });
  poll();
  reply(protocol::StopRank::Reply{});
}

void Debugger::stop(int signal, StopReason reason) {
  is_stopping_ = true;
  stops_to_save_ = reason == StopReason::requested && signal != SIGINT && signal != SIGQUIT;
  stops_with_sigint_ |= signal == SIGINT;
  for (Prompt& prompt : prompts_) prompt.dismiss_viewer(/*job_stops=*/true);
}

void Debugger::forget_exited_ranks(bool all) {
  std::erase_if(followers_, [&](const auto& each) {
    const auto& [worker, follower] = each;
    if (worker->running() && !all) return false;
    context_.switchboard.publish(wrap(protocol::RankIsGone{follower.viewer, worker->process.rank}));
    return true;
  });
}

void Debugger::poll() {
  constexpr double kAtPrompt = 0.01, kOtherwise = 0.2;
  for (Prompt& prompt : prompts_) {
    const Worker& worker = prompt.worker();
    const bool saves =
        stops_to_save_ && !has_quit_ && worker.phase() != protocol::TrainingPhase::Phase::idle;
    const bool is_ending = worker.process.signalled || worker.is_failing() || !worker.running();
    if (is_stopping_ && (saves || is_ending)) prompt.release();
    prompt.poll();
  }
  std::erase_if(prompts_, [](const Prompt& prompt) { return prompt.is_closed(); });
  std::erase_if(quitters_, [](const auto& each) {
    const auto& [worker, reply] = each;
    if (worker->process.signalled) reply(protocol::DebuggerQuits::Reply{});
    return worker->process.signalled;
  });
  forget_exited_ranks(/*all=*/false);

  const bool is_attached =
      std::ranges::any_of(followers_, [](const auto& each) { return each.second.attaches; });
  const bool is_debugged = is_active() || is_attached;
  if (is_debugged && !is_stopping_ && now() - announced_at_ >= kAnnounceInterval) announce({});
  if (is_debugged || !prompts_.empty())
    poll_timer_.start(is_active() ? kAtPrompt : kOtherwise, [this] { poll(); });
}

void Debugger::announce(const protocol::JobIsDebugged& news, std::function<void()> then) {
  constexpr double kTimeToAnswer = 1;
  announced_at_ = now();
  ask_all_(wrap(news), kTimeToAnswer,
           [alive = std::weak_ptr(connection_), then = std::move(then)](const auto& /*replies*/) {
             if (!alive.expired()) then();
           });
}

void Debugger::handle(const protocol::JobIsDebugged& news) {
  if (news.quit_in_rank < 0) {
    // The ranks are told each time, because they may have created process groups meanwhile.
    pause_timeouts(true);
    pause_timer_.start(kPauseLasts, [this] { pause_timeouts(false); });
  } else {
    has_quit_ |= !news.saves;
    context_.state.stop_whole_job(
        fmt::format("because you quit the debugger in rank {}", news.quit_in_rank));
  }
}

void Debugger::pause_timeouts(bool paused) {
  for (const Worker& worker : attempt_.workers)
    listener_.send(worker, wrap(protocol::PauseTimeouts{paused}));
}

}  // namespace accel::supervise
