// Forward declarations, so that accel's headers need few of LibTorch's, which compile slowly.
#pragma once

#define ACCEL_API __attribute__((visibility("default")))

namespace torch::nn {
class Module;
}

namespace torch::optim {
class LRScheduler;
class Optimizer;
}  // namespace torch::optim

namespace accel {
class Accelerator;

namespace detail {
struct Context;
class Replica;
}  // namespace detail
}  // namespace accel
