#pragma once

#include <accel/fwd.hpp>

namespace accel::detail {

/// The optimizer's step. On the CPU, LibTorch's own take a few parameters at a time, so that the
/// memory of their temporaries can be given back in between.
void take_step(torch::optim::Optimizer& optimizer);

}  // namespace accel::detail
