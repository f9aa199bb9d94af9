// Shows pdb's prompts to the user, one rank at a time, and passes on what the user types.
#pragma once

#include <functional>
#include <list>
#include <optional>
#include <string>

#include "protocol/debugging.hpp"
#include "supervise/debugging/keyboard.hpp"
#include "supervise/output/console.hpp"

namespace accel::supervise {

/// Ranks get their turn in the order in which they stopped. A rank keeps its turn until it
/// continues, or until one of its steps has to wait while another rank is at a prompt.
class Viewer final : private Console::Source {
 public:
  struct Options {
    bool attaches = false;  ///< True for `accel debug`, and false for `accel launch`.
    int rank = -1;          ///< The only rank to show, or -1 for all ranks.
    bool has_input = true;  ///< If false, standard input is left alone, and no prompt is shown.
    pid_t job = 0;          ///< The process that the user's shell knows.
    std::function<void(const protocol::PromptCommand&)> send;
    /// Called for a prompt at which nobody may be able to type, as without a terminal. While that
    /// prompt lasts, it is called for no other.
    std::function<void(const protocol::PromptState&)> on_unattended;
    /// For `accel debug`: called when there is nothing left to show.
    std::function<void()> on_done;
  };

  Viewer(asio::io_context& io, Consoles& consoles, Options options);
  Viewer(const Viewer&) = delete;
  Viewer& operator=(const Viewer&) = delete;
  ~Viewer();

  const std::string& id() const { return id_; }
  /// Takes a message that a prompt has published.
  void handle(const protocol::Envelope& message);
  /// Returns what `accel debug` says as it exits. It is empty if nothing has happened yet.
  std::string closing_message() const;
  /// Restores the terminal's modes, because this process is about to be suspended or to exit.
  void release_terminal() { keyboard_.release(); }

 private:
  struct Entry {
    protocol::PromptState state;
    std::string held;  ///< The output that waits for this prompt's turn.
    std::string line;  ///< The last, unfinished line of the output, such as "(Pdb) p lo".
    int lines_typed = 0;
    double changed_at = 0;        ///< When the prompt last changed, or was given a line.
    bool is_interrupted = false;  ///< True if the user has pressed Ctrl-C during this step.
    bool is_reported = false;     ///< True once `on_unattended` has been called.
  };

  void resume() override {}
  int process() const override { return -1; }

  void take(const protocol::PromptState& state);
  void take(const protocol::PromptOutput& output);
  void take(const protocol::RankIsGone& gone);
  Entry* find(const std::string& id);
  bool may_take(const protocol::PromptState& state) const;

  void tick();
  void forget_ended_prompts();
  void report_unattended();
  void pass_turn();
  void pass_keys(Entry& entry);
  void leave();
  bool is_done();
  void send(protocol::PromptCommand::Kind kind, const std::string& prompt,
            std::string_view keys = "");

  Console& console();
  void show(Entry& entry, std::string_view bytes);

  asio::io_context& io_;
  Consoles& consoles_;
  std::optional<Console> terminal_;  ///< Used if neither stdout nor stderr is the terminal.
  Options options_;
  std::string id_;
  Keyboard keyboard_;
  std::list<Entry> entries_;  ///< In the order in which they will get their turn.
  Entry* turn_ = nullptr;
  std::optional<protocol::PromptState> last_;  ///< The prompt that has last had the turn.
  int gone_rank_ = -1;  ///< The rank that has last exited while this viewer was following it.
  double turn_ended_at_ = 0;
  double drawn_at_ = 0;
  bool holds_prompts_ = false;
  Timer timer_;
};

}  // namespace accel::supervise
