// Saves a training run's model, optimizer, data position and other state to disk, and resumes it.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>

#include <accel/loader.hpp>
#include <accel/trainer.hpp>

namespace accel {

struct CheckpointOptions {
  int keep = 3;  ///< How many of the newest checkpoints are kept; 0 keeps all.
  /// If true, `save` returns once the bytes are in the page cache, and a background thread syncs
  /// them to disk and completes the checkpoint.
  bool background = false;
};

struct ResumeOptions {
  std::filesystem::path from;  ///< A checkpoint in any folder, to use instead of the newest.
  /// If true, an object that was given to `Checkpoints::track` but is missing from the checkpoint
  /// keeps its current value. If false, `resume` throws.
  bool allow_new = false;
};

/// Thrown when a save or a resume fails. All ranks throw it together, so they can still
/// communicate.
struct ACCEL_API CheckpointError : std::runtime_error {
  using runtime_error::runtime_error;
};

/// Whether a piece of state is saved for each rank, or is the same on all ranks and saved once.
enum class Scope { per_rank, shared };

/// Saves and restores numbered checkpoints in a folder. Each holds the objects that were given to
/// `track`, and the random generators' states. Only rank 0 accesses the folder. Every rank must
/// make the same calls, and tracked objects must outlive this object.
class ACCEL_API Checkpoints {
 public:
  Checkpoints(const Accelerator& accelerator, std::filesystem::path folder,
              const CheckpointOptions& options = {});
  Checkpoints(Checkpoints&&) noexcept;
  Checkpoints& operator=(Checkpoints&&) noexcept;
  ~Checkpoints();

  /// Includes the trainer's model in every checkpoint, as `name`.safetensors, together with its
  /// optimizer, scheduler and GradScaler.
  void track(const std::string& name, const Trainer& trainer);
  /// Includes the loader's position in its data in every checkpoint, and calls `save_if_signalled`
  /// between the loader's batches.
  void track(const std::string& name, const Loader& loader);

  // For a training loop without a Trainer: each of these includes one object in every checkpoint.
  void track(const std::string& name, const DataParallel& parallel);
  void track(const std::string& name, const ModuleRef& model);
  void track(const std::string& name, torch::optim::Optimizer& optimizer);
  void track(const std::string& name, torch::optim::LRScheduler& scheduler);
  void track(const std::string& name, GradScaler& scaler);

  // These include the program's own variables, such as a step counter, in every checkpoint.
  void track(const std::string& name, at::Tensor& tensor, Scope scope = Scope::per_rank);
  void track(const std::string& name, std::string& text);
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  void track(const std::string& name, Number& number) {
    track_number(name, &number,
                 {sizeof number, std::is_floating_point_v<Number>, std::is_signed_v<Number>,
                  std::is_same_v<Number, bool>});
  }
  void track(const std::string& name, std::function<StateDict()> save,
             std::function<void(const StateDict&)> load, Scope scope = Scope::per_rank);

  /// Restores the newest intact checkpoint and returns its path, or returns nothing if the folder
  /// has no checkpoints. Call it after the last `track`.
  std::optional<std::filesystem::path> resume(const ResumeOptions& options = {});

  /// Writes a checkpoint and returns its path. Call it between updates. If the write fails, it
  /// throws CheckpointError, and earlier checkpoints are kept. The checkpoint with the lowest
  /// `loss` is never pruned; rank 0's value counts.
  std::filesystem::path save(std::optional<double> loss = {});

  /// Returns the checkpoint that was saved with the lowest loss, if any was saved with a loss.
  std::optional<std::filesystem::path> best();

  /// Returns once a background save is complete. If that save failed, CheckpointError is thrown
  /// here, or else by the next `save`, `resume` or `best`.
  void wait();

  /// Saves a checkpoint if any rank has received SIGUSR1, SIGTERM or SIGINT. After SIGTERM or
  /// SIGINT the process then ends by that signal. A loop with no tracked Loader should call this in
  /// every iteration.
  void save_if_signalled();

 private:
  struct NumberType {
    std::size_t size;
    bool is_floating, is_signed, is_bool;
  };
  void track_number(const std::string& name, void* number, NumberType type);

  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace accel
