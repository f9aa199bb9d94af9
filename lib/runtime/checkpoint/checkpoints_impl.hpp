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

/// One piece of state, and one file of each checkpoint.
struct Part {
  std::string file() const { return name + ".safetensors"; }

  std::string name;
  std::function<StateDict()> save;
  std::function<void(const StateDict&)> load;
  Scope scope;

  // The rest is optional.

  /// Memory to read large tensors into, given the saved shapes. Others get new memory on the CPU.
  std::function<StateDict(const StateDict& shapes)> targets;
  /// For shared state that every rank takes part in saving.
  std::function<Splits()> splits;
  std::function<bool()> is_finite;
  std::function<bool()> accumulating;
};

}  // namespace detail

/// All state passes through rank 0, so the ranks need no shared file system and cannot disagree on
/// what the folder holds.
class Checkpoints::Impl {
 public:
  Impl(const Accelerator& accelerator, std::filesystem::path folder,
       const CheckpointOptions& options);
  ~Impl();

  void add(detail::Part part);
  void watch(Loader loader);

  std::filesystem::path save(std::optional<double> loss);
  std::optional<std::filesystem::path> resume(const ResumeOptions& options);
  std::optional<std::filesystem::path> best();
  void wait();
  void save_if_signalled();

  const std::shared_ptr<detail::Context> context;
  int resumed_format = 0;  ///< Of the checkpoint that is being loaded.

 private:
  detail::Group& group() const { return context->group; }
  bool is_main() const { return group().rank() == 0; }

  void write(const detail::Part& part, detail::Draft* draft);
  void load(const detail::Part& part, const std::filesystem::path& checkpoint, int saved_ranks);
  void give_new_ranks_streams(const StateDict& before, int saved_ranks);
  void vote() const;
  void serve_requests();
  void defer_stops();

  /// Runs `work` here. If it throws on any rank, all throw its error after `failure`.
  void together(const std::string& failure, const std::function<void()>& work);
  /// The same for work on rank 0, whose result all get.
  std::string from_main(const std::string& failure, const std::function<std::string()>& work);
  void tell(const std::string& text) const;

  detail::CheckpointFolder folder_;
  const bool background_;
  std::vector<detail::Part> parts_;
  std::vector<Loader> loaders_;
  std::optional<detail::DeferredStop> deferred_stop_;
  bool resumed_ = false;
  bool half_resumed_ = false;
  bool writing_ = false;          ///< A save in the background has not been waited for.
  std::future<void> completion_;  ///< That save, on rank 0.
};

}  // namespace accel
