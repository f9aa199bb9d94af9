// State as named tensors, and the safetensors files that hold it.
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

/// A model in any of LibTorch's spellings: a holder such as nn::Sequential, a shared pointer, or a
/// plain module, which must then outlive what it is given to.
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

/// The model's parameters and buffers, under the names that Python would give them. Not copies.
ACCEL_API StateDict state_dict(const ModuleRef& model);

struct LoadOptions {
  bool strict = true;  ///< Whether a missing or unexpected name is an error.
  /// The model's name for a saved one. An empty name leaves the tensor out.
  std::function<std::string(const std::string&)> rename;
};

struct LoadReport {
  std::vector<std::string> missing;     ///< The model's, which keep their values.
  std::vector<std::string> unexpected;  ///< Saved ones, for which the model has no place.
};

/// Copies `state` into the model. Tied weights need only one of their names. If anything does not
/// fit, it throws with a list of all such names, and changes nothing.
ACCEL_API LoadReport load_state_dict(const ModuleRef& model, const StateDict& state,
                                     const LoadOptions& options = {});

/// Replaces `path` only once the new file is whole and on disk.
ACCEL_API void save_safetensors(const std::filesystem::path& path, const StateDict& state);
/// `path` is a file, the index of a set of shards (*.index.json), or a folder with
/// model.safetensors or its index. The tensors come on the CPU.
ACCEL_API StateDict load_safetensors(const std::filesystem::path& path);

}  // namespace accel
