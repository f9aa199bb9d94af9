#include "supervise/debugging/viewer.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/log.hpp"
#include "base/text.hpp"

namespace accel::supervise {
namespace {

using protocol::PromptCommand;
using protocol::PromptState;

/// A step gives up its turn after waiting this many seconds in a collective, or after the longer
/// time wherever else it waits.
constexpr double kStepInCollective = 0.3, kLongStep = 5;
/// If the process has not asked for another line after this many seconds, a terminal's keys are
/// passed on all the same. A command may read them in a way that accel does not see.
constexpr double kTypeAheadDelay = 1;
/// After a rank has continued, `accel debug` waits this many seconds for another prompt.
constexpr double kTimeForNextPrompt = 1;
constexpr double kRedrawInterval = 0.5;
constexpr std::size_t kMostHeldOutput = 64 << 10;

}  // namespace

Viewer::Viewer(asio::io_context& io, Consoles& consoles, Options options)
    : io_(io),
      consoles_(consoles),
      options_(std::move(options)),
      id_(text::random_token()),
      keyboard_(options_.job),
      timer_(io) {}

Viewer::~Viewer() {
  consoles_.out().release(*this);
  consoles_.err().release(*this);
}

void Viewer::handle(const protocol::Envelope& message) {
  protocol::visit<PromptState, protocol::PromptOutput, protocol::RankIsGone>(
      message, [this](const auto& body) { take(body); });
}

std::string Viewer::closing_message() const {
  const std::optional<PromptState> last = turn_ ? turn_->state : last_;
  if (!last) return "";
  if (last->job_stops) return "the job is stopping";
  return last->rank == gone_rank_ ? fmt::format("rank {} has ended", last->rank)
                                  : fmt::format("detached from rank {}", last->rank);
}

// A prompt may answer a command before `send` returns. So this only takes note, and `tick` acts.
void Viewer::take(const PromptState& state) {
  if (options_.rank >= 0 && state.rank != options_.rank) return;
  Entry* entry = find(state.id);
  if (!entry) entry = &entries_.emplace_back(Entry{.changed_at = now()});
  if (entry->state.phase != state.phase || entry->state.in_collective != state.in_collective)
    entry->changed_at = now();
  if (state.phase != PromptState::Phase::stepping) entry->is_interrupted = false;
  if (state.viewer != id_) entry->held.clear();
  entry->lines_typed = std::max(entry->lines_typed, state.lines_given);
  entry->state = state;
  timer_.start(0, [this] { tick(); });
}

void Viewer::take(const protocol::PromptOutput& output) {
  Entry* const entry = find(output.prompt);
  if (!entry || output.viewer != id_) return;
  const std::string bytes(output.bytes.begin(), output.bytes.end());
  if (entry == turn_ || entry->state.phase == PromptState::Phase::stepping) {
    show(*entry, std::exchange(entry->held, {}) + bytes);
  } else if (entry->held.size() < kMostHeldOutput) {
    entry->held += bytes;
  }
}

void Viewer::take(const protocol::RankIsGone& gone) {
  if (gone.viewer != id_ || !options_.attaches) return;
  gone_rank_ = gone.rank;
  if (!last_) last_ = {.rank = gone.rank};
  timer_.start(0, [this] { tick(); });
}

Viewer::Entry* Viewer::find(const std::string& id) {
  const auto found = std::ranges::find(entries_, id, [](const Entry& e) { return e.state.id; });
  return found == entries_.end() ? nullptr : &*found;
}

/// `accel debug` takes a prompt away from the terminal of `accel launch`, but not the reverse.
bool Viewer::may_take(const PromptState& state) const {
  if (state.is_released || state.phase == PromptState::Phase::ended) return false;
  return state.viewer.empty() || state.viewer == id_ || (options_.attaches && !state.is_attached);
}

void Viewer::tick() {
  constexpr double kWhileTyping = 0.01, kOtherwise = 0.1;
  forget_ended_prompts();
  if (options_.attaches && is_done()) {
    keyboard_.release();
    return options_.on_done();
  }
  report_unattended();
  const bool can_type = !entries_.empty() && options_.has_input && !keyboard_.is_in_background();
  // Once the input has ended, the command that came last must still get to print its result.
  const bool is_busy = turn_ && turn_->lines_typed >= turn_->state.lines_wanted;
  if (can_type && (options_.attaches || !keyboard_.has_ended())) {
    pass_turn();
  } else if (!options_.attaches && (!can_type || !is_busy)) {
    leave();
  }
  turn_ && can_type && !turn_->is_interrupted ? pass_keys(*turn_) : keyboard_.release();
  if (!entries_.empty() || options_.attaches)
    timer_.start(turn_ ? kWhileTyping : kOtherwise, [this] { tick(); });
}

void Viewer::forget_ended_prompts() {
  if (turn_ && !may_take(turn_->state)) {
    if (turn_->state.is_attached && !options_.attaches)
      log::info("'accel debug' has taken over the prompt of rank {}", turn_->state.rank);
    last_ = std::exchange(turn_, nullptr)->state;
    turn_ended_at_ = now();
    if (options_.attaches && keyboard_.is_terminal() && last_->has_breakpoints &&
        !last_->is_released)
      log::info("rank {} runs on to its next breakpoint; press Ctrl-C to detach", last_->rank);
  }
  std::erase_if(entries_,
                [](const Entry& entry) { return entry.state.phase == PromptState::Phase::ended; });
}

void Viewer::report_unattended() {
  if (!options_.on_unattended || std::ranges::any_of(entries_, &Entry::is_reported)) return;
  // Piped commands need no advice. A pipe that stays silent, as under srun, does.
  for (Entry& entry : entries_) {
    if (entry.is_reported || !may_take(entry.state)) continue;
    const bool is_attended =
        options_.has_input &&
        (keyboard_.is_terminal()
             ? !keyboard_.is_in_background()
             : keyboard_.has_input() || (&entry == turn_ && entry.lines_typed > 0));
    if (is_attended) continue;
    entry.is_reported = true;
    return options_.on_unattended(entry.state);
  }
}

void Viewer::pass_turn() {
  if (turn_) {
    const PromptState& state = turn_->state;
    const double limit = state.in_collective ? kStepInCollective : kLongStep;
    if (state.phase == PromptState::Phase::waiting || now() - turn_->changed_at < limit) return;
  }
  std::vector<int> others;
  auto next = entries_.end();
  for (auto each = entries_.begin(); each != entries_.end(); ++each) {
    if (each->state.phase != PromptState::Phase::waiting || !may_take(each->state)) continue;
    next == entries_.end() ? void(next = each) : others.push_back(each->state.rank);
  }
  if (next == entries_.end()) return;

  std::string heading = fmt::format("debugging rank {}", next->state.rank);
  if (turn_) {
    heading = fmt::format("rank {} {}; {}", turn_->state.rank,
                          turn_->state.in_collective ? "waits in a collective" : "is still running",
                          heading);
  }
  if (!others.empty()) {
    heading += fmt::format(" ({} {} {} next)", others.size() == 1 ? "rank" : "ranks",
                           text::ranges(others), others.size() == 1 ? "comes" : "come");
  }
  entries_.splice(entries_.end(), entries_, next);
  turn_ = &*next;
  holds_prompts_ = true;
  keyboard_.capture();
  // The heading goes wherever the prompt does, even with --quiet, since it says whose prompt it is.
  console().write(nullptr, "accel: " + heading + "\n");
  const std::string unfinished = std::exchange(turn_->line, {});
  show(*turn_, turn_->held.empty() && turn_->state.viewer == id_ ? unfinished
                                                                 : std::exchange(turn_->held, {}));
  send(PromptCommand::Kind::take, turn_->state.id);
}

void Viewer::pass_keys(Entry& entry) {
  keyboard_.capture();
  const bool waits = entry.state.phase == PromptState::Phase::waiting;
  if (keyboard_.take_interrupt()) {
    // A step that waits in a collective ignores Ctrl-C, so let the next one end the job as usual.
    entry.is_interrupted = !waits;
    return send(PromptCommand::Kind::interrupt, entry.state.id);
  }
  if (entry.state.viewer != id_) return;
  // Lines are passed on only as the process asks for them. What follows `continue` is then left for
  // the next prompt, which may be another rank's.
  const bool is_wanted = entry.lines_typed < entry.state.lines_wanted;
  const bool is_overdue = waits && now() - entry.changed_at > kTypeAheadDelay;
  if (!is_wanted && !(keyboard_.is_terminal() && is_overdue)) return;
  if (keyboard_.is_terminal() && now() - drawn_at_ > kRedrawInterval) show(entry, "");
  const std::string keys = keyboard_.take_line();
  if (keys.empty()) return;
  if (keys.ends_with('\n') || keys.ends_with('\r')) {
    entry.lines_typed = entry.state.lines_wanted;
    entry.changed_at = now();
  }
  send(PromptCommand::Kind::type, entry.state.id, keys);
}

void Viewer::leave() {
  if (entries_.empty() || !std::exchange(holds_prompts_, false)) return;
  turn_ = nullptr;
  send(PromptCommand::Kind::leave, "");
}

bool Viewer::is_done() {
  if (turn_) return turn_->lines_typed < turn_->state.lines_wanted && keyboard_.has_ended();
  if (!last_) return false;
  if (last_->is_released || keyboard_.has_ended()) return true;
  const auto is_left = [this](const Entry& entry) { return may_take(entry.state); };
  if (std::ranges::any_of(entries_, is_left)) return false;
  if (last_->rank == gone_rank_) return true;
  // Piped commands that are left over are meant for the program's next breakpoint().
  const bool has_commands = !keyboard_.is_terminal() && keyboard_.has_input();
  const bool expects_stop = last_->has_breakpoints || (has_commands && !last_->was_requested);
  return !expects_stop && now() - turn_ended_at_ > kTimeForNextPrompt;
}

void Viewer::send(PromptCommand::Kind kind, const std::string& prompt, std::string_view keys) {
  const winsize size = keyboard_.size();
  options_.send({kind, id_, prompt, protocol::TerminalBytes(keys.begin(), keys.end()),
                 options_.attaches, keyboard_.is_terminal(), size.ws_row, size.ws_col});
}

/// The prompt must appear where the user types, even if accel's output goes to a file.
Console& Viewer::console() {
  if (!keyboard_.is_terminal() || consoles_.out().is_terminal()) return consoles_.out();
  if (consoles_.err().is_terminal()) return consoles_.err();
  if (!terminal_) terminal_.emplace(io_, STDIN_FILENO, nullptr);
  return *terminal_;
}

void Viewer::show(Entry& entry, std::string_view bytes) {
  Console& screen = console();
  // A command that prints without end must not fill this process's memory.
  constexpr std::size_t kLongOutput = 1024;
  if (screen.is_full() && bytes.size() > kLongOutput) bytes = "[output dropped]\n";
  // If other output has come in the middle of the prompt's line, draw that line again.
  const bool redraws = keyboard_.is_terminal() && !screen.is_mid_line(*this) &&
                       entry.state.phase == PromptState::Phase::waiting;
  const std::string shown = (redraws ? entry.line : "") + std::string(bytes);
  drawn_at_ = now();
  if (shown.empty()) return;
  screen.write(this, shown,
               shown.ends_with('\n') ? Console::Line::ended : Console::Line::interruptible);
  entry.line += bytes;
  entry.line.erase(0, entry.line.rfind('\n') + 1);
  if (entry.line.size() > kMostHeldOutput) entry.line.clear();
}

}  // namespace accel::supervise
