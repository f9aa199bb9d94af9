#include "stream.hpp"

#include <array>
#include <utility>

#include "driver.hpp"

namespace standin {
namespace {

constexpr int kLaunchQueueDepth = 1024;

struct Registry {
  std::recursive_mutex mutex;
  std::array<Stream*, kMostDevices> default_streams{};
  std::vector<Stream*> streams;
  std::vector<std::shared_ptr<Capture>> captures;  ///< Those that have not ended.
  unsigned long long last_capture_id = 0;
};

Registry& registry() {
  static auto& only = *new Registry;
  return only;
}

thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

}  // namespace

Stream& Stream::from(cudaStream_t handle) {
  if (handle && handle != cudaStreamLegacy) return *reinterpret_cast<Stream*>(handle);
  const int device = use_context();
  const std::lock_guard lock(registry().mutex);
  Stream*& stream = registry().default_streams.at(device);
  return *(stream ? stream : stream = &create());
}

Stream& Stream::create() {
  auto* stream = new Stream(use_context());
  const std::lock_guard lock(registry().mutex);
  return *registry().streams.emplace_back(stream);
}

void Stream::synchronize_device() {
  const int device = use_context();
  std::unique_lock lock(registry().mutex);
  const std::vector<Stream*> streams = registry().streams;
  lock.unlock();
  for (Stream* stream : streams) {
    if (stream->device_ == device) stream->synchronize();
  }
}

void Stream::launch(Work work) {
  if (const auto current = capture()) {
    if (current->invalidated) throw Error{cudaErrorStreamCaptureInvalidated};
    const std::lock_guard lock(registry().mutex);
    current->graph->nodes.push_back(std::move(work));
    return;
  }
  spin_until([this] { return unfinished_ < kLaunchQueueDepth; });
  if (!work && is_idle()) return;
  std::call_once(started_, [this] { std::thread(&Stream::run, this).detach(); });
  const std::lock_guard lock(mutex_);
  ++unfinished_;
  queue_.push_back(std::move(work));
  has_work_.notify_one();
}

void Stream::run() {
  for (;;) {
    std::unique_lock lock(mutex_);
    has_work_.wait(lock, [this] { return !queue_.empty(); });
    const Work work = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    if (work) work();
    --unfinished_;
  }
}

std::shared_ptr<Mark> Stream::mark() {
  auto mark = std::make_shared<Mark>(capture());
  if (mark->capture) return mark;
  const auto reach = [mark] {
    mark->reached_at = std::chrono::steady_clock::now();
    mark->reached = true;
    mark->reached.notify_all();
  };
  is_idle() ? reach() : launch(reach);
  return mark;
}

void Stream::wait_for(const std::shared_ptr<Mark>& mark) {
  if (!mark || mark->reached) return;
  if (mark->capture) {
    const std::lock_guard lock(mutex_);
    capture_ = mark->capture;
  } else {
    launch([mark] { mark->reached.wait(false); });
  }
}

void Stream::synchronize() {
  if (const auto current = capture()) {
    current->invalidated = true;
    throw Error{cudaErrorStreamCaptureUnsupported};
  }
  spin_until([this] { return is_idle(); });
}

void Stream::begin_capture(cudaStreamCaptureMode mode) {
  if (capture()) throw Error{cudaErrorIllegalState};
  const std::scoped_lock lock(registry().mutex, mutex_);
  capture_ = std::make_shared<Capture>(mode, ++registry().last_capture_id);
  registry().captures.push_back(capture_);
}

Graph* Stream::end_capture() {
  const auto current = capture();
  if (!current) throw Error{cudaErrorIllegalState};
  const std::lock_guard lock(registry().mutex);
  current->ended = true;
  std::erase(registry().captures, current);
  if (current->invalidated) throw Error{cudaErrorStreamCaptureInvalidated};
  return current->graph;
}

std::shared_ptr<Capture> Stream::capture() {
  const std::lock_guard lock(mutex_);
  return capture_ && !capture_->ended ? capture_ : nullptr;
}

cudaStreamCaptureMode exchange_capture_mode(cudaStreamCaptureMode mode) {
  return std::exchange(thread_mode, mode);
}

void refuse_during_capture() {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return;
  const std::lock_guard lock(registry().mutex);
  for (const auto& capture : registry().captures) {
    const bool forbidden = capture->thread == std::this_thread::get_id()
                               ? capture->mode != cudaStreamCaptureModeRelaxed
                               : capture->mode == cudaStreamCaptureModeGlobal &&
                                     thread_mode == cudaStreamCaptureModeGlobal;
    if (!forbidden) continue;
    capture->invalidated = true;
    throw Error{cudaErrorStreamCaptureUnsupported};
  }
}

}  // namespace standin
