#include "supervise/output/console.hpp"

#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "base/os/error.hpp"

namespace accel::supervise {
namespace {

constexpr std::size_t kMostQueued = 512 << 10;
/// Output is written in chunks of this size. `drop_if_stuck` counts the finished chunks to tell
/// whether the program that reads accel's output is still reading.
constexpr std::size_t kChunkSize = 64 << 10;
constexpr double kOpenLineTimeout = 1.0;

bool same_file(int a, int b) {
  struct stat first{}, second{};
  return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

}  // namespace

/// The state that the event loop shares with the writing thread. If nothing reads accel's output,
/// that thread blocks in write() for ever, so the state may outlive its Console.
struct Console::Queue {
  void write_to(int fd, int event) {
    std::unique_lock lock(mutex);
    for (std::string batch;; batch.clear()) {
      changed.wait(lock, [&] { return closed || !bytes.empty(); });
      if (closed) return;
      batch.swap(bytes);
      writing = true;
      lock.unlock();
      int failure = 0;
      for (std::size_t at = 0; at < batch.size() && failure == 0;
           at += kChunkSize, ++chunks_written) {
        if (!write_all(fd, std::string_view(batch).substr(at, kChunkSize))) failure = errno;
      }
      lock.lock();
      writing = false;
      if (closed) return;
      error = failure;
      if (std::exchange(notify_loop, false) || failure != 0) eventfd_write(event, 1);
      if (failure != 0) return bytes.clear();
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::string bytes;
  std::atomic<std::size_t> chunks_written = 0;
  bool writing = false;
  bool notify_loop = false;  ///< True if the event loop is to be woken after the next write.
  bool closed = false;
  int error = 0;
  std::thread thread;
};

Console::Console(asio::io_context& io, int fd, std::function<void(int)> on_failure)
    : fd_(fd),
      is_terminal_(isatty(fd)),
      on_failure_(std::move(on_failure)),
      queue_(std::make_shared<Queue>()),
      writer_event_(io, Fd(checked(eventfd(0, EFD_CLOEXEC), "cannot make an eventfd"))),
      open_line_timeout_(io),
      wake_up_(io) {
  // The thread starts now, because the ranks may later use up the limit on processes.
  queue_->thread = start_thread(std::bind_front(&Queue::write_to, queue_, fd_, writer_event_.fd()));
  await_writer();
}

Console::~Console() {
  std::unique_lock lock(queue_->mutex);
  queue_->closed = true;
  const bool stuck = queue_->writing;
  lock.unlock();
  queue_->changed.notify_one();
  stuck ? queue_->thread.detach() : queue_->thread.join();
}

bool Console::is_full() const {
  const std::lock_guard lock(queue_->mutex);
  const bool full = queue_->bytes.size() >= kMostQueued;
  queue_->notify_loop |= full;
  return full;
}

bool Console::take_turn(Source& source, bool insist) {
  const bool taken = line_ == Line::open && owner_->process() != source.process();
  if (!taken && !is_full()) return true;
  if (std::ranges::count(waiters_, &source) == 0) waiters_.push_back(&source);
  if (taken && insist && !open_line_timeout_.running()) {
    open_line_timeout_.start(kOpenLineTimeout, [this] {
      // Let other sources interrupt the unfinished line, unless the queue is full: the source that
      // began the line has then had no chance to finish it.
      if (line_ == Line::open && !is_full()) line_ = Line::interruptible;
      resume_waiters();
    });
  }
  return false;
}

void Console::write(Source* source, std::string_view bytes, Line line) {
  // On a terminal, no newline is inserted before a progress bar's \r, so that the bars of several
  // ranks draw over each other instead of scrolling.
  const bool redraws =
      is_terminal_ && owner_ && line_ == Line::interruptible && bytes.starts_with('\r');
  const bool breaks_line = line_ != Line::ended && (!source || owner_ != source) && !redraws;
  if (line_ == Line::open && (line != Line::open || owner_ != source)) {
    open_line_timeout_.cancel();
    if (!waiters_.empty()) wake_up_.start(0, [this] { resume_waiters(); });
  }
  line_ = line;
  owner_ = line == Line::ended ? nullptr : source;
  if (breaks_line) write_raw("\n");
  write_raw(bytes);
}

void Console::write_raw(std::string_view bytes) {
  const std::lock_guard lock(queue_->mutex);
  if (queue_->error != 0 || queue_->closed) return;
  queue_->bytes += bytes;
  queue_->changed.notify_one();
}

void Console::release(Source& source) {
  std::erase(waiters_, &source);
  if (owner_ != &source) return;
  owner_ = nullptr;
  line_ = Line::interruptible;
  wake_up_.start(0, [this] { resume_waiters(); });
}

bool Console::drop_if_stuck(bool any) {
  std::unique_lock lock(queue_->mutex);
  const bool waits =
      !queue_->closed && queue_->writing && (any || queue_->bytes.size() >= kMostQueued);
  const auto stuck_at = waits ? std::optional(queue_->chunks_written.load()) : std::nullopt;
  if (std::exchange(stuck_at_, stuck_at) != stuck_at || !waits) return false;
  queue_->closed = true;
  queue_->bytes.clear();
  lock.unlock();
  eventfd_write(writer_event_.fd(), 1);
  return true;
}

void Console::when_drained(std::function<void()> callback) {
  std::unique_lock lock(queue_->mutex);
  if (!queue_->closed && (queue_->writing || !queue_->bytes.empty())) {
    queue_->notify_loop = true;
    on_drained_ = std::move(callback);
    return;
  }
  lock.unlock();
  callback();
}

void Console::await_writer() {
  writer_event_.when_readable([this] {
    eventfd_t count = 0;
    eventfd_read(writer_event_.fd(), &count);
    await_writer();
    std::unique_lock lock(queue_->mutex);
    const int error = queue_->error;
    lock.unlock();
    if (error != 0 && on_failure_) std::exchange(on_failure_, nullptr)(error);
    resume_waiters();
    if (on_drained_) when_drained(std::exchange(on_drained_, nullptr));
  });
}

void Console::resume_waiters() {
  for (Source* waiter : std::exchange(waiters_, {})) waiter->resume();
}

Consoles::Consoles(asio::io_context& io, const std::function<void(int)>& on_failure)
    : err_(io, STDERR_FILENO, on_failure) {
  if (!same_file(STDOUT_FILENO, STDERR_FILENO)) {
    out_ = std::make_unique<Console>(io, STDOUT_FILENO, on_failure);
  }
}

void Consoles::when_drained(std::function<void()> callback) {
  out().when_drained([this, callback = std::move(callback)] { err_.when_drained(callback); });
}

}  // namespace accel::supervise
