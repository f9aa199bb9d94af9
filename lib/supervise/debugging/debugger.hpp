// Looks after the prompts of this machine's ranks during one attempt, and after what debugging
// means for the job: its timeouts pause, and `quit` ends it.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <set>

#include "supervise/autosave/agreement.hpp"
#include "supervise/debugging/prompt.hpp"
#include "supervise/observers/listener.hpp"

namespace accel::supervise {

class Debugger {
 public:
  Debugger(const Context& context, Attempt& attempt, ObserverListener& listener,
           AskMachines ask_all);
  Debugger(const Debugger&) = delete;
  Debugger& operator=(const Debugger&) = delete;
  ~Debugger();

  /// Adds the connection of a process of `worker`'s rank that pdb has stopped.
  void add(const std::shared_ptr<ObserverConnection>& process, Worker& worker);
  /// Handles the news that a rank on some machine, which may be this one, is being debugged.
  void handle(const protocol::JobIsDebugged& news);
  /// Closes the prompts, because the ranks are being stopped with `signal`. A rank that has a
  /// training to save continues at once, and any other only after it has been signalled.
  void stop(int signal, StopReason reason);

  /// True if a rank of this machine is at a prompt, or is stepping.
  bool is_active() const;
  /// True if a person is at the prompt of one of this machine's ranks.
  bool is_attended() const { return std::ranges::any_of(prompts_, &Prompt::is_attended); }
  /// True while a rank on any machine is being debugged, and for a few seconds afterwards.
  bool is_job_paused() const { return pause_timer_.running(); }
  /// True if the user has quit at a breakpoint of the program's own, in any rank of the job. The
  /// code after that breakpoint must then not run, and so the step cannot be finished and saved.
  bool has_quit() const { return has_quit_; }

 private:
  /// The viewer that has last debugged a rank, and so gets that rank's next prompt.
  struct Follower {
    std::string viewer;
    bool attaches = false;
    bool awaits_step = false;      ///< True from a StopRank until the rank stops.
    bool has_breakpoints = false;  ///< True while the rank runs with breakpoints from pdb.
  };

  void begin(const std::shared_ptr<ObserverConnection>& process, Worker& worker,
             const protocol::DebuggerStopped& stop, const protocol::OnReply& reply);
  void handle(Prompt& prompt, const protocol::Envelope& message, const protocol::OnReply& reply);
  void quit(Prompt& prompt, const protocol::DebuggerQuits& quit, const protocol::OnReply& reply);
  void obey(const protocol::PromptCommand& command);
  void stop_rank(const protocol::StopRank& request, const protocol::OnReply& reply);
  void forget_exited_ranks(bool all);
  void poll();
  void announce(const protocol::JobIsDebugged& news, std::function<void()> then = [] {});
  void pause_timeouts(bool paused);

  const Context& context_;
  Attempt& attempt_;
  ObserverListener& listener_;
  AskMachines ask_all_;
  std::list<Prompt> prompts_;
  std::map<Worker*, Follower> followers_;
  /// The ranks from which an `accel debug` has detached, and whose pdb breakpoints are thus void.
  std::set<const Worker*> detached_;
  /// The ranks in which the user has quit. Each gets its reply once it has been signalled.
  std::map<Worker*, protocol::OnReply> quitters_;
  bool has_quit_ = false;
  bool is_stopping_ = false;
  bool stops_to_save_ = false;
  bool stops_with_sigint_ = false;
  double announced_at_ = 0;
  Timer poll_timer_;
  Timer pause_timer_;  ///< Runs while the timeouts of the ranks' collectives are paused.
  Switchboard::Connection connection_;
};

}  // namespace accel::supervise
