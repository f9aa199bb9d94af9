// Checks that all ranks have one and the same model, and keep it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "comm/group.hpp"
#include "training/modules.hpp"

namespace accel::detail {

/// Throws on every rank unless all have the same names, shapes, types and frozen tensors.
void require_same_layout(Group& group, const std::vector<NamedTensor>& tensors);

/// Throws on every rank unless all have the same values, as far as norms and samples show.
void require_same_values(Group& group, const std::vector<NamedTensor>& tensors);

/// Remembers a model's tensors as they were prepared.
class ModelWatch {
 public:
  explicit ModelWatch(const ModuleRef& model);

  /// Throws if a tensor has been added, removed or replaced, or a parameter reshaped or converted.
  void require_unchanged() const;

  /// Throws if the program has let go of the layer that has this parameter, as by assigning another
  /// layer to its member.
  void require_held(const std::string& parameter) const;

  /// Whether the parameters were written to in another way since the last call than before it.
  /// Updates make a steady pattern, and the loading of weights breaks it.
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
  /// The layers that more than their parents held.
  std::map<std::string, std::weak_ptr<torch::nn::Module>> held_;
  std::int64_t writes_ = 0;  ///< Between the last two looks.
};

}  // namespace accel::detail
