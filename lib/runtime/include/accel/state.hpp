// State dicts, which map names to tensors, and the safetensors files that store them.
#pragma once

#include <concepts>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include <accel/fwd.hpp>

namespace accel {

using StateDict = std::map<std::string, at::Tensor>;

/// Refers to a model given as a holder such as nn::Sequential, a shared pointer, or a plain module.
/// A plain module is not owned, and must outlive whatever keeps the reference.
class ModuleRef {
 public:
  template <std::derived_from<torch::nn::Module> Module>
  ModuleRef(std::shared_ptr<Module> module) : module_(std::move(module)) {}
  template <typename Holder>
    requires requires { typename Holder::ContainedType; }
  ModuleRef(const Holder& holder) : module_(holder.ptr()) {}
  ModuleRef(torch::nn::Module& module) : module_(std::shared_ptr<void>(), &module) {}

  torch::nn::Module* operator->() const { return module_.get(); }

 private:
  std::shared_ptr<torch::nn::Module> module_;
};

/// Returns the model's live parameters and buffers, under the names that Python would give them.
ACCEL_API StateDict state_dict(const ModuleRef& model);

struct LoadOptions {
  bool strict = true;  ///< If true, a missing or unexpected name is an error.
  /// Maps a saved name to the model's name. Returning an empty name leaves the tensor out.
  std::function<std::string(const std::string&)> rename;
};

struct LoadReport {
  /// Tensors of the model that were not loaded, and so keep their values.
  std::vector<std::string> missing;
  std::vector<std::string> unexpected;  ///< Saved tensors that the model does not have.
};

/// Copies `state` into the model. Tied weights need only one of their names. If any tensor does not
/// fit, this throws with a list of all such names, and the model is unchanged.
ACCEL_API LoadReport load_state_dict(const ModuleRef& model, const StateDict& state,
                                     const LoadOptions& options = {});

/// Writes a safetensors file. `path` is replaced only once the new file is complete and on disk.
ACCEL_API void save_safetensors(const std::filesystem::path& path, const StateDict& state);
/// Loads tensors onto the CPU. `path` is a file, the index of a set of shards (*.index.json), or a
/// folder with model.safetensors or its index.
ACCEL_API StateDict load_safetensors(const std::filesystem::path& path);

}  // namespace accel
