// Runs an optimizer's step with a low peak of memory.
#pragma once

#include <accel/fwd.hpp>

namespace accel::detail {

/// Calls optimizer.step(). On the CPU, LibTorch's built-in optimizers are stepped a few parameters
/// at a time, so that the memory of their temporaries can be released in between.
void take_step(torch::optim::Optimizer& optimizer);

}  // namespace accel::detail
