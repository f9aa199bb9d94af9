#include "supervise/workers/input.hpp"

#include <unistd.h>

#include <csignal>

#include "base/log.hpp"
#include "base/process_tree.hpp"

namespace accel::supervise {

int Input::give_to(const Child& reader) {
  if (is_in_background(getppid())) return -1;
  reader_ = &reader;
  return STDIN_FILENO;
}

void Input::take_back() {
  reader_ = nullptr;
  timer_.cancel();
}

void Input::guard() {
  timer_.start(0.02, [this] {
    const pid_t parent = getppid();
    if (!reader_ || !reader_->running() || !is_in_background(parent)) return;
    if (!waits_for_input(reader_->pid())) return guard();
    log::info("a rank waits for input from the terminal, so the job is suspended; 'fg' resumes it");
    kill(parent, SIGTSTP);
  });
}

}  // namespace accel::supervise
