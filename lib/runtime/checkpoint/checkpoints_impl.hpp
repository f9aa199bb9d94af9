// Saves and resumes the tracked state on all ranks together, behind the public Checkpoints class.
#pragma once

#include <functional>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include <accel/checkpoints.hpp>

#include "checkpoint/folder.hpp"
#include "context.hpp"
#include "optim/split.hpp"

namespace accel {
namespace detail {

/// An object given to Checkpoints::track, such as a model, with the callbacks that save and load
/// it. It becomes one file in each checkpoint.
struct Part {
  std::string file() const { return name + ".safetensors"; }

  std::string name;
  std::function<StateDict()> save;
  std::function<void(const StateDict&)> load;
  Scope scope;

  // The fields below are optional.

  /// Given the saved shapes, returns existing tensors into which a resume reads directly. Saved
  /// tensors without such a target get new memory on the CPU.
  std::function<StateDict(const StateDict& shapes)> targets;
  /// Returns the tensors that are sharded over the ranks. If set, all ranks take part in the save.
  std::function<Splits()> splits;
  /// Returns false if the weights have NaN or infinity.
  std::function<bool()> is_finite;
  /// Returns true in the middle of gradient accumulation, when the state cannot be saved.
  std::function<bool()> accumulating;
};

}  // namespace detail

/// Saves and loads checkpoints. Only rank 0 touches the files, and it exchanges tensors with the
/// other ranks. So they need no shared file system, and cannot disagree on what the folder holds.
class Checkpoints::Impl {
 public:
  Impl(const Accelerator& accelerator, std::filesystem::path folder,
       const CheckpointOptions& options);
  ~Impl();

  void add(detail::Part part);
  /// Between the batches of `loader`, saves a checkpoint if any rank got SIGUSR1, SIGTERM or
  /// SIGINT.
  void watch(Loader loader);

  std::filesystem::path save(std::optional<double> loss);
  std::optional<std::filesystem::path> resume(const ResumeOptions& options);
  std::optional<std::filesystem::path> best();
  void wait();
  void save_if_signalled();

  const std::shared_ptr<detail::Context> context;
  int resumed_format = 0;  ///< The format version of the checkpoint that is being loaded.

 private:
  detail::Group& group() const { return context->group; }
  bool is_main() const { return group().rank() == 0; }

  void write(const detail::Part& part, detail::PartialCheckpoint* draft);
  void load(const detail::Part& part, const std::filesystem::path& checkpoint, int saved_ranks);
  void reseed_new_ranks(const StateDict& before, int saved_ranks);
  void share_signals() const;
  void handle_requests();
  void defer_stops();

  /// Runs `work` on this rank; all ranks must call it. If `work` throws on any rank, every rank
  /// throws a CheckpointError with that message, prefixed by `failure`.
  void run_on_all(const std::string& failure, const std::function<void()>& work);
  /// Runs `work` on rank 0 only, and returns its result on every rank. If `work` throws, every rank
  /// throws a CheckpointError.
  std::string run_on_main(const std::string& failure, const std::function<std::string()>& work);
  /// Prints a notice on rank 0 only.
  void notice_on_main(const std::string& text) const;

  detail::CheckpointFolder folder_;
  const bool background_;
  std::vector<detail::Part> parts_;
  std::vector<Loader> loaders_;
  std::optional<detail::DeferredStop> deferred_stop_;
  bool resumed_ = false;
  bool half_resumed_ = false;
  bool writing_ = false;          ///< True if a background save has not been waited for yet.
  std::future<void> completion_;  ///< The result of the background save, on rank 0.
};

}  // namespace accel
