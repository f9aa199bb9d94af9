// The pseudo-terminal of one process that pdb has stopped, from the stop until it continues.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "protocol/debugging.hpp"
#include "protocol/shared/debugger.hpp"
#include "supervise/debugging/switchboard.hpp"
#include "supervise/workers/worker.hpp"

namespace accel::supervise {

class Prompt {
 public:
  /// `process` belongs to `worker`'s rank. `terminal` comes from `make_terminal`.
  Prompt(asio::io_context& io, Switchboard& switchboard, Worker& worker,
         std::shared_ptr<ObserverConnection> process, Pipe terminal);
  Prompt(const Prompt&) = delete;
  Prompt& operator=(const Prompt&) = delete;
  ~Prompt() { end(); }

  const protocol::PromptState& state() const { return state_; }
  Worker& worker() const { return worker_; }
  bool has_ended() const { return state_.phase == protocol::PromptState::Phase::ended; }
  /// True once no process has the pseudo-terminal open. A subprocess that was started during a step
  /// may go on printing to it after the prompt has ended.
  bool is_closed() const { return has_ended() && !master_; }
  /// True if a person is known to be at this prompt.
  bool is_attended() const { return !has_ended() && !state_.is_released && is_attended_; }

  // These take the process's messages.
  protocol::DebuggerStopped::Reply stopped(const protocol::DebuggerStopped& stop);
  void reads();
  void resumes(const protocol::DebuggerResumes& resume);

  /// Gives the prompt to an `accel debug` that has not seen it yet. If that viewer leaves and
  /// `is_its_own` is true, the process continues. Otherwise it waits for another viewer.
  void reserve_for(const std::string& viewer, bool is_its_own);
  void obey(const protocol::PromptCommand& command);
  /// Takes the prompt from its viewer, and ignores all further commands.
  void dismiss_viewer(bool job_stops);
  /// Like `dismiss_viewer`, and also ends pdb's input, so that pdb sends DebuggerQuits.
  void release();
  /// Call this often, to notice the changes that no message announces.
  void poll();

 private:
  void take_over(const protocol::PromptCommand& command);
  void type(const protocol::PromptCommand& command);
  void resize(const protocol::PromptCommand& command);
  void look_for_reader();
  void await_output();
  void read_output();
  void pass_on(std::string_view bytes);
  void send_output(std::string_view bytes);
  void publish() { switchboard_.publish(wrap(state_)); }
  void end();

  Switchboard& switchboard_;
  Worker& worker_;
  std::shared_ptr<ObserverConnection> process_;
  std::optional<Watch> master_;
  Fd slave_;
  protocol::PromptState state_;
  std::string transcript_;  ///< The output since the last stop, for a new viewer.
  double changed_at_ = 0;   ///< When the process last stopped, was given a line or asked for one.
  bool asks_for_line_ = false;
  bool on_main_thread_ = true;
  bool is_attended_ = false;
  bool continues_on_leave_ = false;
  bool ends_input_ = false;
  Timer pause_;
};

}  // namespace accel::supervise
