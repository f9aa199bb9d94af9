// Checks that all ranks have the same model, and that it does not change after `prepare`.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "comm/group.hpp"
#include "training/modules.hpp"

namespace accel::detail {

/// Throws on every rank unless all ranks have the same names, shapes, types and frozen tensors.
void require_same_layout(Group& group, const std::vector<NamedTensor>& tensors);

/// Throws on every rank unless `tensors` have the same values on all ranks. Only each tensor's norm
/// and a few evenly spaced elements are compared.
void require_same_values(Group& group, const std::vector<NamedTensor>& tensors);

/// Remembers a model's tensors at the time of `prepare`, to detect later changes.
class ModelWatch {
 public:
  explicit ModelWatch(const ModuleRef& model);

  /// Throws if a tensor has been added, removed or replaced, or a parameter reshaped or converted.
  void require_unchanged() const;

  /// Throws if the layer that owns `parameter` is now referenced only by its parent's list of
  /// submodules. That happens when the program assigns another layer to the model's member
  /// variable.
  void require_held(const std::string& parameter) const;

  /// True if the parameters' memory has moved, or the number of in-place writes since the last call
  /// differs from the number before. Every update makes the same number of writes, so a difference
  /// suggests that weights were loaded.
  bool unusual_writes();

 private:
  struct Known {
    NamedTensor named;
    std::vector<std::int64_t> shape;
    at::ScalarType type;
    at::Device device;
    std::int64_t version = 0;
    const void* memory = nullptr;
  };

  const ModuleRef model_;
  std::vector<Known> parameters_;
  std::vector<NamedTensor> buffers_;
  /// The layers that, at `prepare`, had a reference besides their parent's list of submodules,
  /// usually a member variable of the model. `require_held` checks that they still do.
  std::map<std::string, std::weak_ptr<torch::nn::Module>> held_;
  std::int64_t writes_ = 0;  ///< The number of in-place writes between the last two checks.
};

}  // namespace accel::detail
