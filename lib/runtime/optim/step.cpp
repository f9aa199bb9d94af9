#include "optim/step.hpp"

#include <vector>

#include <c10/util/ScopeExit.h>

#include "optim/kinds.hpp"
#include "process/heap.hpp"

namespace accel::detail {

void take_step(torch::optim::Optimizer& optimizer) {
  constexpr std::size_t kBytesAtATime = 4 << 20;
  if (!kind_of(optimizer)) return void(optimizer.step());

  auto& groups = optimizer.param_groups();
  std::vector<std::vector<at::Tensor>> all(groups.size());
  const auto swap_lists = [&] {
    for (std::size_t i = 0; i < all.size(); ++i) all[i].swap(groups[i].params());
  };
  swap_lists();
  const auto restore = c10::make_scope_exit(swap_lists);

  std::size_t bytes = 0;
  for (std::size_t i = 0; i < all.size(); ++i) {
    for (const at::Tensor& parameter : all[i]) {
      groups[i].params().push_back(parameter);
      if (parameter.is_cpu()) bytes += parameter.nbytes();
      if (bytes < kBytesAtATime) continue;
      optimizer.step();
      release_holes_if_heap_grew();
      for (auto& group : groups) group.params().clear();
      bytes = 0;
    }
  }
  optimizer.step();
}

}  // namespace accel::detail
