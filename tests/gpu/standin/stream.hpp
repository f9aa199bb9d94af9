// Streams, each with a queue and a thread of its own, and the capture of their work into graphs.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace standin {

/// What the GPU does for one launch. An empty function stands for a kernel that is skipped.
using Work = std::function<void()>;

/// Captured work, in the order of its launches. That order respects all waits between streams.
struct Graph {
  std::vector<Work> nodes;
  /// Objects that are destroyed with the last copy of the graph.
  std::vector<std::shared_ptr<void>> retained;
};

struct Capture {
  cudaStreamCaptureMode mode;
  unsigned long long id;
  std::thread::id thread = std::this_thread::get_id();
  Graph* graph = new Graph;
  std::atomic<bool> invalidated = false;
  std::atomic<bool> ended = false;
};

/// A point in a stream, as an event records it.
struct Mark {
  std::shared_ptr<Capture> capture;  ///< Set if the point lies in a graph, and so is never reached.
  std::chrono::steady_clock::time_point reached_at;
  std::atomic<bool> reached = false;
};

/// Streams are never destroyed, so that their threads need not be joined when the program ends.
class Stream {
 public:
  /// A null handle means the default stream of the calling thread's device.
  static Stream& from(cudaStream_t handle);
  static Stream& create();
  /// Waits for all streams of the calling thread's device.
  static void synchronize_device();

  /// Returns before the work is done. Like CUDA, it blocks while too many launches are waiting.
  void launch(Work work);
  std::shared_ptr<Mark> mark();
  /// Holds later work back until the mark is reached. A captured mark draws this stream into its
  /// capture.
  void wait_for(const std::shared_ptr<Mark>& mark);
  bool is_idle() const { return unfinished_ == 0; }
  void synchronize();

  void begin_capture(cudaStreamCaptureMode mode);
  Graph* end_capture();
  /// The capture that takes this stream's launches, or null.
  std::shared_ptr<Capture> capture();

 private:
  explicit Stream(int device) : device_(device) {}
  [[noreturn]] void run();

  int device_;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::deque<Work> queue_;
  std::atomic<int> unfinished_ = 0;
  std::once_flag started_;
  std::shared_ptr<Capture> capture_;
};

/// Sets the calling thread's capture mode, and returns the previous one.
cudaStreamCaptureMode exchange_capture_mode(cudaStreamCaptureMode mode);

/// Begins each call that CUDA counts as unsafe during a capture, such as querying an event. If the
/// modes of the capture and of the calling thread forbid the call, it fails and spoils the capture.
void refuse_during_capture();

}  // namespace standin
