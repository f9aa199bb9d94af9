// Saving and resuming a whole run.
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
  int keep = 3;  ///< How many of the newest checkpoints stay; 0 keeps all.
  /// `save` returns once the system has the bytes, and a thread syncs and completes the checkpoint.
  bool background = false;
};

struct ResumeOptions {
  std::filesystem::path from;  ///< A checkpoint, in any folder, in place of the newest.
  bool allow_new = false;      ///< What the saved run did not track keeps its present value.
};

/// The folder cannot be written or resumed from. Every rank gets this, so the group still works.
struct ACCEL_API CheckpointError : std::runtime_error {
  using runtime_error::runtime_error;
};

/// Whether a piece of state is saved for each rank, or is the same on all and saved once.
enum class Scope { per_rank, shared };

/// A folder of numbered checkpoints, of all that is tracked and of the random states. Only rank 0
/// touches the folder. Every rank must make the same calls, and what is tracked must outlive this.
class ACCEL_API Checkpoints {
 public:
  Checkpoints(const Accelerator& accelerator, std::filesystem::path folder,
              const CheckpointOptions& options = {});
  Checkpoints(Checkpoints&&) noexcept;
  Checkpoints& operator=(Checkpoints&&) noexcept;
  ~Checkpoints();

  /// The model, as `name`.safetensors, with the optimizer, scheduler and scaler.
  void track(const std::string& name, const Trainer& trainer);
  /// The position in the data. It also has `save_if_signalled` done between the loader's batches.
  void track(const std::string& name, const Loader& loader);

  // The parts of a loop that has no Trainer.
  void track(const std::string& name, const DataParallel& parallel);
  void track(const std::string& name, const ModuleRef& model);
  void track(const std::string& name, torch::optim::Optimizer& optimizer);
  void track(const std::string& name, torch::optim::LRScheduler& scheduler);
  void track(const std::string& name, GradScaler& scaler);

  // The program's own state.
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

  /// Restores the newest checkpoint that is whole, and returns its path; nothing if the folder has
  /// no checkpoints. Call it after the last `track`.
  std::optional<std::filesystem::path> resume(const ResumeOptions& options = {});

  /// Writes a checkpoint and returns its path. Call it between updates. If it cannot be written,
  /// it throws CheckpointError and the earlier ones stay. The one with the lowest `loss`, as rank 0
  /// gives it, is never removed.
  std::filesystem::path save(std::optional<double> loss = {});

  /// The checkpoint that was saved with the lowest loss.
  std::optional<std::filesystem::path> best();

  /// Returns once a save in the background is complete. Its failure is thrown here, or by the next
  /// `save`, `resume` or `best`.
  void wait();

  /// Saves if any rank has had SIGUSR1, SIGTERM or SIGINT; after the last two the process then ends
  /// by that signal. A loop with no tracked Loader calls this on every turn.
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
