#include "supervise/debugging/prompt.hpp"

#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "analysis/stacks.hpp"
#include "render/evidence.hpp"

namespace accel::supervise {

using PromptPhase = protocol::PromptState::Phase;

Prompt::Prompt(asio::io_context& io, Switchboard& switchboard, Worker& worker,
               std::shared_ptr<ObserverConnection> process, Pipe terminal)
    : switchboard_(switchboard),
      worker_(worker),
      process_(std::move(process)),
      master_(std::in_place, io, std::move(terminal.read)),
      slave_(std::move(terminal.write)),
      state_{.id = text::random_token(), .rank = worker.process.rank},
      pause_(io) {
  await_output();
}

protocol::DebuggerStopped::Reply Prompt::stopped(const protocol::DebuggerStopped& stop) {
  // What the rank has printed so far must come before the prompt.
  worker_.out.drain();
  worker_.err.drain();
  read_output();
  transcript_.clear();
  on_main_thread_ = stop.on_main_thread;
  changed_at_ = now();
  const analysis::Site site = analysis::site_of({stop.at});
  worker_.breakpoints[state_.id] = site;
  state_.location = text::printable(render::site_text(site));
  state_.phase = PromptPhase::waiting;
  state_.was_requested |= stop.cause == "request";
  state_.in_collective = false;
  publish();
  std::array<char, 64> path{};
  if (master_) ptsname_r(master_->fd(), path.data(), path.size());
  return {path.data()};
}

void Prompt::reads() {
  asks_for_line_ = true;
  changed_at_ = now();
}

void Prompt::resumes(const protocol::DebuggerResumes& resume) {
  state_.has_breakpoints = resume.has_breakpoints;
  if (!resume.steps) return end();
  read_output();
  worker_.breakpoints.erase(state_.id);
  asks_for_line_ = false;
  changed_at_ = now();
  state_.lines_given = state_.lines_wanted;
  state_.phase = PromptPhase::stepping;
  publish();
}

void Prompt::end() {
  if (has_ended()) return;
  read_output();
  worker_.breakpoints.erase(state_.id);
  slave_.close();
  state_.phase = PromptPhase::ended;
  publish();
}

void Prompt::reserve_for(const std::string& viewer, bool is_its_own) {
  state_.viewer = viewer;
  state_.is_attached = true;
  continues_on_leave_ = is_its_own;
}

void Prompt::obey(const protocol::PromptCommand& command) {
  using enum protocol::PromptCommand::Kind;
  if (has_ended() || state_.is_released) return;
  if (command.kind != leave && command.prompt != state_.id) return;
  if (command.kind == take) return take_over(command);
  if (command.viewer != state_.viewer) return;
  if (command.kind == type) return this->type(command);
  if (command.kind == interrupt) {
    if (on_main_thread_ && process_->connected()) kill(process_->pid, SIGINT);
  } else if (continues_on_leave_) {
    release();
  } else {
    state_.viewer.clear();
    state_.is_attached = is_attended_ = false;
    publish();
  }
}

void Prompt::take_over(const protocol::PromptCommand& command) {
  const bool is_new = command.viewer != state_.viewer;
  if (is_new && !state_.viewer.empty() && (state_.is_attached || !command.attaches)) return;
  state_.viewer = command.viewer;
  state_.is_attached = continues_on_leave_ = command.attaches;
  is_attended_ = command.attaches || command.is_terminal;
  resize(command);
  publish();
  if (is_new) send_output(transcript_);
}

void Prompt::type(const protocol::PromptCommand& command) {
  if (!master_ || command.keys.empty()) return;
  resize(command);
  // Only keys that nothing reads can fill the terminal's queue, and then they are dropped.
  [[maybe_unused]] const ssize_t written =
      write(master_->fd(), command.keys.data(), command.keys.size());
  if (command.keys.back() != '\n' && command.keys.back() != '\r') return;
  changed_at_ = now();
  state_.lines_given = state_.lines_wanted;
  publish();
}

void Prompt::resize(const protocol::PromptCommand& command) {
  // Without a terminal, the window is so wide that readline need not wrap a command's echo.
  constexpr int kWide = 1000, kRows = 24;
  const bool is_known = command.columns > 0;
  const winsize size{static_cast<unsigned short>(is_known ? command.rows : kRows),
                     static_cast<unsigned short>(is_known ? command.columns : kWide)};
  ioctl(slave_.get(), TIOCSWINSZ, &size);
}

void Prompt::dismiss_viewer(bool job_stops) {
  if (has_ended() || state_.is_released) return;
  read_output();
  state_.is_released = true;
  state_.job_stops = job_stops;
  publish();
}

void Prompt::release() {
  dismiss_viewer(/*job_stops=*/false);
  ends_input_ = true;
}

void Prompt::poll() {
  if (!process_->connected()) end();
  if (!has_ended()) look_for_reader();
  if (state_.phase != PromptPhase::stepping) return;
  const auto& sample = worker_.observation.sample();
  const bool in_collective = sample && !sample->call.empty();
  if (std::exchange(state_.in_collective, in_collective) != in_collective) publish();
}

/// Tells the viewer when the process is ready for a line.
void Prompt::look_for_reader() {
  // A line editor turns canonical mode off when it begins to read. Keys that came earlier would be
  // echoed twice. But a process may lack a line editor, and some readers do not announce
  // themselves, such as ipdb, or the program's own input() during a step.
  constexpr double kWithoutEditor = 0.25, kUnannounced = 0.5;
  termios modes{};
  int queued = 0;
  if (tcgetattr(slave_.get(), &modes) != 0 || ioctl(slave_.get(), FIONREAD, &queued) != 0) return;
  const bool edits = (modes.c_lflag & ICANON) == 0 && queued == 0;
  const double waited = now() - changed_at_;
  const bool is_owed = state_.lines_given < state_.lines_wanted;
  if (asks_for_line_ ? edits || waited > kWithoutEditor
                     : !is_owed && edits && waited > kUnannounced) {
    asks_for_line_ = false;
    read_output();
    state_.lines_given = state_.lines_wanted++;
    publish();
  } else if (ends_input_ && is_owed && master_ && !asks_for_line_) {
    // Ctrl-E and Ctrl-U erase what the user had begun to type, and Ctrl-D then ends the input.
    write_all(master_->fd(), "\x05\x15\x04");
    state_.lines_given = state_.lines_wanted;
    changed_at_ = now();
  }
}

// The pause limits the output to what the connections to the viewers can carry.
void Prompt::await_output() {
  constexpr double kPause = 0.01;
  if (!master_) return;
  master_->when_readable([this] {
    read_output();
    pause_.start(kPause, [this] { await_output(); });
  });
}

void Prompt::read_output() {
  constexpr int kMostReads = 16;
  std::array<char, 4096> buffer;
  for (int count = 0; master_ && count < kMostReads; ++count) {
    const ssize_t got = read(master_->fd(), buffer.data(), buffer.size());
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (got <= 0) return master_.reset();
    pass_on({buffer.data(), static_cast<std::size_t>(got)});
  }
}

void Prompt::pass_on(std::string_view bytes) {
  constexpr std::size_t kLongestTranscript = 16 << 10;
  const bool has_viewer = !has_ended() && !state_.is_released && !state_.viewer.empty();
  if (has_viewer) send_output(bytes);
  if (state_.phase == PromptPhase::waiting) {
    transcript_ += bytes;
    transcript_.erase(0, transcript_.size() - std::min(transcript_.size(), kLongestTranscript));
  } else {
    // This is the program's own output. It belongs in the logs, and in the job's output unless the
    // viewer has just put it there.
    worker_.out.insert(bytes, /*shown=*/!has_viewer || state_.is_attached);
  }
}

void Prompt::send_output(std::string_view bytes) {
  switchboard_.publish(wrap(protocol::PromptOutput{
      state_.id, state_.viewer, protocol::TerminalBytes(bytes.begin(), bytes.end())}));
}

}  // namespace accel::supervise
